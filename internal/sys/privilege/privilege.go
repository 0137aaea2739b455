// Package privilege keeps a copy of rawlat that setcap has given capabilities
// from lending them to its caller.
package privilege

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Raised reports whether this program has more privilege than the one that started it.
func Raised() bool {
	const atSecure = 23 // getauxval(3)
	vector, _ := unix.Auxv()
	return slices.ContainsFunc(vector, func(entry [2]uintptr) bool { return entry[0] == atSecure && entry[1] != 0 })
}

// Confine is called first in main. In a raised copy it leaves the calling
// goroutine with no capability, so that every file that a command opens is
// opened as its caller could; CAP_NET_ADMIN alone would make /proc/sys/net writable.
// Capabilities belong to threads, so the other goroutines keep them: see Use.
func Confine() error {
	if !Raised() {
		return nil
	}
	if os.Getuid() != os.Geteuid() || os.Getgid() != os.Getegid() {
		return errors.New("rawlat must not be set-user-ID or set-group-ID: give a copy capabilities with setcap instead")
	}
	// libibverbs loads and writes the files that its variables name.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); !harmless(name) {
			_ = os.Unsetenv(name)
		}
	}
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

func harmless(variable string) bool {
	prefixes := []string{"RAWLAT_KEY", "HOME", "XDG_CONFIG_HOME", "TMPDIR", "TERM", "NO_COLOR", "LANG", "LC_", "SLURM_", "PMI_", "PMIX_", "OMPI_"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
}

// Use runs work with the program's capabilities. The work must open no file
// that the caller has named.
func Use(work func() error) error {
	result := make(chan error)
	go func() { result <- work() }()
	return <-result
}

// Holds reports whether the calling thread has a capability.
func Holds(capability int) bool {
	var held [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0])
	return err == nil && held[capability/32].Effective&(1<<(capability%32)) != 0
}
