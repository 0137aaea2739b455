// Package host reads the settings of this machine that bear on latency. It
// changes nothing, and what it cannot read it calls unknown.
package host

import (
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/record"
)

const unknown = "unknown"

// Identify returns this host's name, kernel and boot ID, without its facts.
func Identify() record.Host {
	name, _ := os.Hostname()
	return record.Host{
		Name:    name,
		Kernel:  machine.text("proc/sys/kernel/osrelease"),
		Version: version.String(),
		BootID:  machine.text("proc/sys/kernel/random/boot_id"),
	}
}

// Describe returns this host with its facts, and those of the named interface
// unless the name is empty.
func Describe(iface string) record.Host {
	described := Identify()
	described.CPUQuota = machine.ownQuota().Cores()
	described.Facts = slices.Concat(machine.cpuFacts(), machine.quotaFacts(), machine.networkFacts(), installedOnHost(),
		InterfaceFacts(iface),
		machine.rdmaFacts())
	if !hot.Tuned {
		described.Facts = append(described.Facts, PlainBuild)
	}
	return described
}

// PlainBuild is a fact of those hosts alone whose rawlat is not tuned.
var PlainBuild = record.Fact{
	Name: "rawlat build", Value: "plain",
	Concern: "it is a little slower, and Go's scheduler adds to the tail; " +
		"build with Go 1.26 or 1.27, without -race or the tag plain",
}

// files is a root directory that holds proc and sys.
type files struct{ fs.FS }

var machine = files{os.DirFS("/")}

// text returns a small file's content, or "" if it is absent or unreadable.
func (f files) text(path string) string {
	content, _ := fs.ReadFile(f, path)
	return strings.TrimSpace(string(content))
}

func (f files) glob(pattern string) []string {
	paths, _ := fs.Glob(f, pattern)
	return paths
}

// distinct returns the different contents of the matching files, sorted.
func (f files) distinct(pattern string) []string {
	var values []string
	for _, path := range f.glob(pattern) {
		if value := f.text(path); value != "" && !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return values
}

// Field returns what follows the colon on the first line of text that has the given name before it.
func Field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, ":"); ok && strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
