package stage

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

// function is what the table says of one kernel function.
type function struct {
	name   string // as in the file
	module string
	// stage is empty for a function that the table does not know.
	stage, callees Name
	program        bool // of BPF
	doing          doing
}

// doing is what a chain is at, as any of its functions shows.
type doing uint8

const (
	inSoftirq doing = 1 << iota
	carrying
	delivering
	sending
	polling
)

// The lab's delay stands for somebody else's program, and afxdp's is a part of its path. Neither is a hook.
const ownPrograms, pathPrograms = "rawlat_", "rawlat_delay rawlat_steer"

func lookUp(name string) *function {
	symbol, module, _ := strings.Cut(strings.TrimSuffix(name, "]"), " [")
	f := &function{name: name, module: module}
	// The kernel also files its own trampolines under "bpf".
	if module == "bpf" && !matches("bpf_trampoline* bpf_dispatcher*", symbol) {
		f.program = true
		if strings.HasPrefix(symbol, ownPrograms) && !matches(pathPrograms, symbol) {
			f.stage = hook
		}
		return f
	}
	symbol, _, _ = strings.Cut(strings.TrimLeft(symbol, "_"), ".")
	symbol = strings.TrimSuffix(symbol, "_noprof")
	for _, key := range []string{symbol, module} {
		i := slices.IndexFunc(table[:], func(r row) bool { return matches(r.functions, key) })
		if i >= 0 && (key == symbol || table[i].stage != helper) {
			f.stage, f.callees = table[i].stage, cmp.Or(table[i].callees, table[i].stage)
			break
		}
	}
	markers := map[doing]string{
		inSoftirq: softirqs, carrying: carriers, delivering: deliverers, sending: senders, polling: pollers,
	}
	for marks, patterns := range markers {
		if matches(patterns, symbol) {
			f.doing |= marks
		}
	}
	return f
}

// Dictionary remembers what the table says of the functions that a run has met. The zero value is empty.
type Dictionary struct{ functions map[string]*function }

// chain is the functions of a sample, from the innermost outwards. It is empty in userspace.
type chain []*function

func (d *Dictionary) chainOf(call *record.Call) (c chain) {
	const most = 1 << 14
	if d.functions == nil || len(d.functions) > most {
		d.functions = map[string]*function{}
	}
	for ; call != nil; call = call.Caller {
		if d.functions[call.Function] == nil {
			d.functions[call.Function] = lookUp(call.Function)
		}
		c = append(c, d.functions[call.Function])
	}
	return c
}

func (c chain) doing() (all doing) {
	for _, f := range c {
		all |= f.doing
	}
	return all
}

// ownPart leaves out what a softirq interrupted.
func (c chain) ownPart() chain {
	if i := slices.IndexFunc(c, func(f *function) bool { return f.doing&inSoftirq != 0 }); i >= 0 {
		return c[:i+1]
	}
	return c
}

// packetsPart is ownPart without the task that happens to carry a packet.
func (c chain) packetsPart() chain {
	if c.doing()&inSoftirq == 0 {
		for i, f := range slices.Backward(c) {
			if f.doing&carrying != 0 {
				return c[:i+1]
			}
		}
	}
	return c.ownPart()
}

// work is a stage, and the function that stands for a sample in it.
type work struct {
	stage    Name
	function string
}

// work finds whose time a sample is. The packet sockets in it have the given stage: Tap, or Packet for the probe's own.
func (c chain) work(packetSockets Name) work {
	// A tap and a BPF program answer for all that they call, such as the wake-up of tcpdump.
	for i, f := range slices.Backward(c) {
		switch {
		case f.program && f.stage == hook:
			return work{stage: hook}
		case f.program:
			return work{stageOfProgram(f, c[i+1:]), f.name}
		case f.stage == Tap && packetSockets == Tap:
			return work{Tap, f.name}
		}
	}
	w := c.innermostWork()
	if w.stage == Tap {
		w.stage = packetSockets
	}
	return w
}

// innermostWork goes by the innermost function that the table knows.
func (c chain) innermostWork() work {
	if len(c) == 0 {
		return work{stage: Program}
	}
	var innermost, unknown *function // those that are no helpers; of the unknown ones, the outermost
	for _, f := range c {
		if f.stage == helper {
			continue
		}
		innermost = cmp.Or(innermost, f)
		switch {
		case f.stage == "":
			unknown = f
		case unknown == nil:
			return work{f.stage, innermost.name}
		default:
			return work{stageOfUnknown(unknown, f), innermost.name}
		}
	}
	if unknown == nil {
		return work{Other, c[0].name}
	}
	return work{stageOfUnknown(unknown, &function{callees: Other}), innermost.name}
}

func stageOfUnknown(f, caller *function) Name {
	if f.module == "" || f.module == "bpf" || f.module == caller.module || caller.callees == Driver {
		return caller.callees
	}
	return Name("module " + f.module)
}

// stageOfProgram tells by its callers where a BPF program is attached. tcx and a driver call theirs directly.
func stageOfProgram(program *function, callers chain) Name {
	known := slices.IndexFunc(callers, func(f *function) bool { return f.stage != "" && f.stage != helper })
	if known >= 0 && callers[0].module != "bpf" {
		switch caller := callers[known]; {
		case caller.callees == TC, caller.callees == XDP, caller.callees == Netfilter:
			return caller.callees
		case caller.callees == Driver:
			return XDP
		case caller.stage == Device:
			return TC
		}
	}
	return Name("bpf " + strings.TrimSuffix(program.name, " [bpf]"))
}
