package bpf

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/privilege"
)

// refusal puts the true cause in the place of an error's text. The kernel gives EPERM for five different
// reasons, and the library blames the limit on locked memory for all of them.
type refusal struct {
	cause string
	err   error
}

func (r refusal) Error() string { return r.cause }
func (r refusal) Unwrap() error { return r.err }

func refused(err error, format string, args ...any) error {
	return refusal{fmt.Sprintf(format, args...), err}
}

// isShortage reports whether an error may pass by itself.
func isShortage(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

// explain finds out why loading or attaching failed. spec is the file and program the one concerned, if any.
func explain(err error, spec *ebpf.CollectionSpec, program *ebpf.ProgramSpec) error {
	// The library takes any failure of its own probes for a missing feature, so their causes are looked for here.
	descriptors := 4 // what one step needs
	if spec != nil && program == nil && errors.Is(err, ebpf.ErrNotSupported) {
		descriptors += len(spec.Maps) // which have been closed again
		plainest, refusal := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
		_ = plainest.Close()
		err = cmp.Or(refusal, err)
	}
	switch {
	case errors.Is(err, unix.EMFILE) || !hasDescriptors(descriptors):
		return refused(errors.Join(err, unix.EMFILE),
			"eBPF ran out of file descriptors, of which this process may have %d: "+
				"raise that with ulimit -n", limit(unix.RLIMIT_NOFILE))
	case errors.Is(err, unix.ENFILE):
		return refused(err, "eBPF ran out of file descriptors, as the whole machine has: raise the sysctl fs.file-max")
	case spec == nil:
		return err
	case errors.Is(err, unix.ENOMEM):
		return refused(err, "eBPF needs %d MB of memory for its maps, and the kernel gave less: "+
			"raise the memory limit of this process's cgroup or container", megabytes(spec))
	case errors.Is(err, unix.ENOSYS):
		return refused(err, "this kernel has no eBPF: use one built with CONFIG_BPF_SYSCALL")
	}
	if lack := missingPrivilege(err, program); lack != "" {
		return notice.Errorf(notice.Privilege, "%w", refusal{lack, err})
	}
	if lack := missingFeature(err, spec, program); lack != "" {
		return refusal{lack, err}
	}
	if _, verified := verifierLog(err); verified || !errors.Is(err, unix.EPERM) {
		return err
	}
	if rlimit.RemoveMemlock() != nil && limit(unix.RLIMIT_MEMLOCK) != unix.RLIM_INFINITY {
		return refused(err, "this kernel counts eBPF's %d MB as locked memory, of which this process may have %d kB: "+
			"raise that with ulimit -l unlimited", megabytes(spec), limit(unix.RLIMIT_MEMLOCK)>>10)
	}
	what := "eBPF"
	if program != nil {
		what = "an eBPF program for " + program.SectionName
	}
	return notice.Errorf(notice.Privilege, "%w", refused(err, "a security policy of this machine (seccomp, SELinux or "+
		"another module) forbids %s, although this process has the capabilities: allow it there", what))
}

func limit(resource int) uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit)
	return limit.Cur
}

func hasDescriptors(count int) bool {
	for range count {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return !errors.Is(err, unix.EMFILE)
		}
		defer unix.Close(fd)
	}
	return true
}

// megabytes is about what a file's maps take, rounded up.
func megabytes(spec *ebpf.CollectionSpec) uint64 {
	var bytes uint64
	for _, m := range spec.Maps {
		bytes += uint64(m.MaxEntries) * uint64(max(1, m.KeySize+m.ValueSize)) // a ring's entries are bytes
	}
	return bytes>>20 + 1
}

func verifierLog(err error) (log string, verified bool) {
	if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok {
		log = strings.Join(refusal.Log, "\n")
	}
	return log, log != ""
}

// missingPrivilege says which capability the calling thread lacks for a program, or for maps if that is nil.
func missingPrivilege(err error, program *ebpf.ProgramSpec) string {
	_, verified := verifierLog(err)
	if !verified && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES) {
		return ""
	}
	var lacking []string
	lacks := func(name string, capability int) {
		if !privilege.Holds(capability) && !privilege.Holds(unix.CAP_SYS_ADMIN) {
			lacking = append(lacking, name)
		}
	}
	lacks("CAP_BPF", unix.CAP_BPF)
	traces := program != nil && (program.Type == ebpf.Tracing || program.Type == ebpf.RawTracepoint ||
		program.Type == ebpf.PerfEvent)
	if !traces && !verified {
		lacks("CAP_NET_ADMIN", unix.CAP_NET_ADMIN)
	}
	if traces || verified || program == nil { // without it the verifier is stricter with any program
		lacks("CAP_PERFMON", unix.CAP_PERFMON)
	}
	names := strings.Join(lacking, ", ")
	switch {
	case inUserNamespace():
		return "eBPF needs root on the host itself, outside any user namespace"
	case lacking == nil:
		return ""
	case os.Geteuid() == 0:
		return "eBPF needs " + names + ", which this root lacks, as in a container: add that, or run on the host"
	}
	return "eBPF needs root, or " + names
}

// inUserNamespace matters because capabilities that were gained in one do not count for eBPF.
func inUserNamespace() bool {
	const hostInode = 0xeffffffd // PROC_USER_INIT_INO
	var stat unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &stat) == nil && stat.Ino != hostInode
}

var unknownHelper = regexp.MustCompile(`(?:unknown func|invalid func|cannot use helper) \w+#(\d+)`)

// missingFeature says what the kernel lacks or has locked, if it is one of the things that can be asked for.
func missingFeature(err error, spec *ebpf.CollectionSpec, program *ebpf.ProgramSpec) string {
	const newer = ": use a newer kernel"
	if program == nil {
		for _, m := range spec.Maps {
			if errors.Is(features.HaveMapType(m.Type), ebpf.ErrNotSupported) {
				return fmt.Sprintf("this kernel has no eBPF map of the type %s%s", m.Type, newer)
			}
		}
		return ""
	}
	log, _ := verifierLog(err)
	if strings.Contains(err.Error(), "bad CO-RE relocation") {
		return "this kernel lacks a field that the eBPF program for " + program.SectionName + " reads" + newer
	}
	if match := unknownHelper.FindStringSubmatch(log); match != nil {
		number, _ := strconv.Atoi(match[1])
		return missingHelper(asm.BuiltinFunc(number), program)
	}
	if program.Type != ebpf.Tracing {
		return ""
	}
	if _, err := Types(); err != nil {
		return err.Error()
	}
	const notSupported = unix.Errno(524) // ENOTSUPP, which is meant to stay inside the kernel
	switch {
	case !errors.Is(err, ebpf.ErrNotSupported) && !errors.Is(err, notSupported):
		return ""
	case program.AttachType == ebpf.AttachTraceRawTp:
		return "this kernel has no tracepoint " + program.AttachTo
	case HasFunction(program.AttachTo):
		return "this kernel cannot attach eBPF to a function (fentry), as is needed for " + program.AttachTo + newer
	}
	return "neither this kernel nor a loaded module has the function " + program.AttachTo
}

func missingHelper(helper asm.BuiltinFunc, program *ebpf.ProgramSpec) string {
	// Lockdown hides these from the verifier, as if the kernel had never had them.
	if helper == asm.FnProbeReadKernel || helper == asm.FnProbeReadKernelStr {
		mode, _ := os.ReadFile("/sys/kernel/security/lockdown")
		if len(mode) == 0 || strings.Contains(string(mode), "[confidentiality]") {
			return "this kernel is locked down, so eBPF may not read its memory: boot with lockdown=integrity"
		}
	}
	return fmt.Sprintf("this kernel lacks the eBPF helper %s for %s: use a newer kernel",
		strings.TrimPrefix(helper.String(), "Fn"), program.SectionName)
}
