// Package hostlist reads lists of hosts as Slurm, Open MPI, MPICH and PBS write them.
package hostlist

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxHosts = 1 << 20 // repeats included: PBS names a host once for each core
	maxFile  = 16 << 20
	maxWord  = 64 << 10
	maxName  = 300
	// A number after a colon is a count of slots, as MPI has it, unless it is at least firstPort.
	firstPort = 1024
)

var errTooMany = fmt.Errorf("a list may name at most %d hosts", maxHosts)

// Host is one entry of a list.
type Host struct {
	User string // for ssh
	Name string
	Port int // 0 unless given
}

// String is HOST or HOST:PORT.
func (h Host) String() string {
	if h.Port == 0 {
		return h.Name
	}
	return net.JoinHostPort(h.Name, strconv.Itoa(h.Port))
}

// Load reads a list, or the file that it names. One name alone is no mesh, so that is a file's.
func Load(list string) ([]Host, error) {
	info, err := os.Stat(list)
	isFile := err == nil && (!info.IsDir() || strings.Contains(list, "/"))
	if !isFile && !strings.Contains(list, "/") {
		hosts, err := Parse(list)
		if err == nil && len(hosts) == 1 {
			err = fmt.Errorf("%.80q is one host and no file: name at least two hosts, as a,b or node[1-8], or a host file", list)
		}
		return hosts, err
	}
	file, err := os.Open(list)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, encoding.BOMOverride(encoding.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, maxFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFile {
		return nil, fmt.Errorf("%s is over %d MiB, too large for a host file", list, maxFile>>20)
	}
	hosts, err := Parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", list, err)
	}
	return hosts, nil
}

var (
	// A setting such as slots=4 or max_slots = 8 is the launcher's business.
	setting = regexp.MustCompile(`[\s\pZ:]+[A-Za-z_-]+[\s\pZ]*=[\s\pZ]*[^\s\pZ]*`)
	word    = regexp.MustCompile(`(?:\[[^\]]*\]|[^,;\s\pZ])+`)
	name    = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
	number  = regexp.MustCompile(`^[0-9]+$`)
)

// Parse reads hosts that are separated by commas or lines, or on a single line by spaces. A host that is
// named again counts once.
func Parse(text string) (hosts []Host, err error) {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	seen, room := map[string]bool{}, maxHosts
	several := strings.ContainsAny(strings.TrimSpace(text), "\r\n")
	for i, line := range lines {
		listed, err := parseLine(line, room, several)
		if err != nil && len(lines) > 1 {
			err = fmt.Errorf("line %d: %w", i+1, err)
		}
		if err != nil {
			return nil, err
		}
		for _, host := range listed {
			if key := strings.ToLower(host.String()); !seen[key] {
				seen[key], hosts = true, append(hosts, host)
			}
		}
		room -= len(listed)
	}
	if len(hosts) == 0 {
		return nil, errors.New("it names no host")
	}
	return hosts, nil
}

func parseLine(line string, room int, oneOfSeveral bool) (hosts []Host, err error) {
	line, _, _ = strings.Cut(line, "#")
	line = strings.Map(func(r rune) rune {
		// These are pasted marks of no width, a spreadsheet's quotes, and DOS's end of file.
		if unicode.Is(unicode.Cf, r) || r == '"' || r == '\x1a' {
			return -1
		}
		return r
	}, line)
	for i, text := range word.FindAllString(setting.ReplaceAllString(line, " "), room+1) {
		if len(text) > maxWord {
			return nil, fmt.Errorf("%.40q... is too long", text)
		}
		if i == 1 && number.MatchString(text) {
			break // "node1 16 all.q": the slots, and the rest of a Grid Engine or LSF line
		}
		if i == 1 && oneOfSeveral && !strings.ContainsAny(line, ",;") { // a title, or a line of /etc/hosts
			return nil, fmt.Errorf("%.80q is not one host: write one a line, and start a comment with #",
				strings.TrimSpace(line))
		}
		if len(bracket.ReplaceAllString(text, "0")) > maxName {
			return nil, fmt.Errorf("%.40q... is too long for a host name", text)
		}
		names, err := expand(text, room-len(hosts))
		if err != nil {
			return nil, err
		}
		for _, text := range names {
			host, err := parseHost(text)
			if err != nil {
				return nil, err
			}
			hosts = append(hosts, host)
		}
		if len(hosts) > room {
			return nil, errTooMany
		}
	}
	return hosts, nil
}

func parseHost(text string) (host Host, err error) {
	host.Name = text
	if strings.Contains(text, "@") {
		host.User, host.Name, _ = strings.Cut(text, "@")
	}
	if bare, suffix, err := net.SplitHostPort(host.Name); err == nil {
		n, err := strconv.ParseUint(suffix, 10, 16)
		if err != nil {
			return host, fmt.Errorf("%.80q has neither a port nor a number of slots after its colon", text)
		}
		host.Name = bare
		if n >= firstPort {
			host.Port = int(n)
		}
	}
	if address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(host.Name, "["), "]")); err == nil {
		host.Name = address.String()
	} else if !name.MatchString(host.Name) || number.MatchString(host.Name) || len(host.Name) > maxName {
		return host, fmt.Errorf("%.80q is no host name or address: write hosts as a,b or node[01-16], "+
			"and start a comment with #", text)
	}
	if host.User != "" && !name.MatchString(host.User) {
		return host, fmt.Errorf("%.80q is no user name", host.User)
	}
	return host, nil
}
