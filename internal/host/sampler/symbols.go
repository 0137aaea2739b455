package sampler

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"

	"github.com/rawlat/rawlat/rawlat/record"
)

const kallsyms = "/proc/kallsyms"

// symbols names the kernel's code.
type symbols struct {
	functions table
	modules   string // those that were loaded when functions was read
	// programs has the BPF programs as the bpf call tells of them. Unlike kallsyms it gives their ends,
	// and does so under bpf_jit_harden too, but it needs CAP_SYS_ADMIN.
	programs    table
	lastProgram ebpf.ProgramID
}

// table is in order of address.
type table []symbol

type symbol struct {
	start, end uint64
	name       string
}

func (t table) sort() {
	slices.SortStableFunc(t, func(a, b symbol) int { return cmp.Compare(a.start, b.start) })
}

// name returns "" for an address that is in no symbol.
func (t table) name(address uint64) string {
	after, _ := slices.BinarySearchFunc(t, address, func(s symbol, address uint64) int {
		return cmp.Or(cmp.Compare(s.start, address), -1)
	})
	if after == 0 || address >= t[after-1].end {
		return ""
	}
	return t[after-1].name
}

func (s *symbols) name(address uint64) string {
	return cmp.Or(s.programs.name(address), s.functions.name(address), record.UnknownFunction)
}

// checkSymbols finds out whether the kernel shows this process where its functions are.
func checkSymbols() error {
	file, err := os.Open(kallsyms)
	if err != nil {
		return fmt.Errorf("naming functions needs %s, with CONFIG_KALLSYMS: %w", kallsyms, errors.Unwrap(err))
	}
	defer file.Close()
	// Before the first function come some hundred variables.
	first, err := readSymbols(io.LimitReader(file, 64<<10))
	if err == nil && len(first) == 0 {
		return errors.New("naming functions needs the addresses in " + kallsyms +
			": root or CAP_SYSLOG, and kernel.kptr_restrict under 2")
	}
	return err
}

// refresh takes in the modules and programs that are new.
func (s *symbols) refresh() error {
	s.addPrograms()
	modules := loadedModules()
	if s.functions != nil && modules == s.modules {
		return nil
	}
	file, err := os.Open(kallsyms)
	if err != nil {
		return err
	}
	defer file.Close()
	s.functions, err = readSymbols(file)
	s.modules = modules
	return err
}

func loadedModules() (names string) {
	text, _ := os.ReadFile("/proc/modules") // a kernel without modules has none
	for line := range strings.Lines(string(text)) {
		name, _, _ := strings.Cut(line, " ")
		names += name + " "
	}
	return names
}

// readSymbols reads the functions from lines such as "ffffffffc0a01000 t nft_do_chain\t[nf_tables]".
func readSymbols(from io.Reader) (table, error) {
	// kallsyms gives no ends. No function is this long.
	const longest = 128 << 10
	var functions table
	lines := bufio.NewScanner(from)
	for lines.Scan() {
		hex, rest, _ := strings.Cut(lines.Text(), " ")
		kind, name, _ := strings.Cut(rest, " ")
		start, _ := strconv.ParseUint(hex, 16, 64)
		isPadding := strings.HasPrefix(name, "__pfx_") || strings.HasPrefix(name, "__cfi_") ||
			strings.HasPrefix(name, "$")
		isCode := strings.ContainsAny(kind, "tTwW")
		if start != 0 && name != "" && isCode && !isPadding {
			functions = append(functions, symbol{start, start + longest, plainName(name)})
		}
	}
	functions.sort()
	return slices.CompactFunc(functions, func(a, b symbol) bool { return a.start == b.start }), lines.Err()
}

// plainName takes the hash out of a BPF program's symbol, "bpf_prog_HASH_name\t[bpf]".
func plainName(symbol string) string {
	function, owner, _ := strings.Cut(symbol, "\t")
	if tagged, ok := strings.CutPrefix(function, "bpf_prog_"); ok && owner == "[bpf]" {
		_, name, _ := strings.Cut(tagged, "_")
		return programName(name)
	}
	return strings.Clone(strings.TrimSpace(function + " " + owner))
}

func programName(name string) string { return cmp.Or(name, "unnamed") + " [bpf]" }

// addPrograms looks at the BPF programs that were loaded since it last did.
func (s *symbols) addPrograms() {
	for {
		id, err := ebpf.ProgramGetNextID(s.lastProgram)
		if err != nil {
			return
		}
		s.lastProgram = id
		for _, added := range symbolsOf(id) {
			// A program that was in its place is gone.
			s.programs = append(slices.DeleteFunc(s.programs, func(old symbol) bool {
				return old.start < added.end && added.start < old.end
			}), added)
		}
		s.programs.sort()
	}
}

// symbolsOf gives each function of a program the program's name. It returns none if the program is gone.
func symbolsOf(id ebpf.ProgramID) (functions []symbol) {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return nil
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return nil
	}
	starts, _ := info.JitedKsymAddrs()
	lengths, _ := info.JitedFuncLens()
	for i, start := range starts[:min(len(starts), len(lengths))] {
		functions = append(functions, symbol{uint64(start), uint64(start) + uint64(lengths[i]), programName(info.Name)})
	}
	return functions
}
