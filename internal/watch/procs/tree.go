// Package procs follows the descendants of this process through /proc: what
// they have open, what they have mapped and where they run.
package procs

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Tree is the processes of one job.
type Tree struct {
	// Unreadable says whose descriptors could not be listed, if anyone's.
	Unreadable string
	// Cgroup, if set, is the name of the job's cgroup. Strayed then names a process that had a socket outside it.
	Cgroup, Strayed string
	// HasRemote says that some process was in another network namespace.
	HasRemote bool
	// WorldSize is the size of the job as its ranks were told it.
	WorldSize int
	// Settings holds the first value seen of each variable that chooses a transport or binds threads.
	Settings map[string]string

	self      string
	namespace string
	byScan    bool         // the kernel has no "children" files
	earlier   map[int]bool // children from before the job
	inherited map[uint64]bool
	live      map[int]*process
	ended     []record.Process
	mappings  map[string]*record.Mapping
	pmlSeen   map[string]int
	buffer    []byte

	groups map[string]bool              // the texts of /proc/PID/cgroup that have been looked into
	quotas map[host.Quota]time.Duration // with how long each had throttled before
}

type process struct {
	record.Process
	dir        string
	born       time.Time
	threads    map[int]*thread
	environ    []string
	sockets    map[uint64]SocketKind
	sharedSize string
	refusals   int
	mapped     map[string]bool
	mostPMLs   int
	mapsDue    time.Time
}

// New notes what this process has before it starts the job, none of which is the job's.
func New() *Tree {
	t := &Tree{
		Settings:  map[string]string{},
		self:      "/proc/" + strconv.Itoa(os.Getpid()),
		earlier:   map[int]bool{},
		inherited: map[uint64]bool{},
		live:      map[int]*process{},
		mappings:  map[string]*record.Mapping{},
		pmlSeen:   map[string]int{},
		groups:    map[string]bool{},
		quotas:    map[host.Quota]time.Duration{},
	}
	// A /proc of another PID namespace would name the wrong processes.
	if self, _ := os.Readlink("/proc/self"); "/proc/"+self != t.self {
		t.Unreadable = "/proc is not mounted for this PID namespace"
		t.self = ""
		return t
	}
	t.namespace, _ = os.Readlink(t.self + "/ns/net")
	_, err := os.Stat(t.self + "/task/" + strconv.Itoa(os.Getpid()) + "/children")
	t.byScan = err != nil
	for _, pid := range t.childLister()(os.Getpid(), numbers(t.self+"/task")) {
		t.earlier[pid] = true
	}
	for _, target := range t.targets(t.self) {
		if inode, ok := socketInode(target); ok {
			t.inherited[inode] = true
		}
	}
	t.noteSettings(os.Environ())
	return t
}

// Poll looks at every process of the job once.
func (t *Tree) Poll(now time.Time) Open {
	open := Open{Sockets: map[uint64]Socket{}}
	if t.self == "" {
		return open
	}
	children := t.childLister()
	seen := map[int]*process{}
	var visit func(pid int, parent *process)
	visit = func(pid int, parent *process) {
		if t.earlier[pid] || seen[pid] != nil {
			return
		}
		p := t.live[pid]
		if p == nil {
			p = &process{
				dir: "/proc/" + strconv.Itoa(pid), born: now, threads: map[int]*thread{}, mapped: map[string]bool{},
			}
			p.PID, open.Changed = pid, true
		}
		seen[pid] = p
		tids := numbers(p.dir + "/task")
		t.look(p, parent, &open, now)
		t.sampleThreads(p, tids, now)
		for _, child := range children(pid, tids) {
			visit(child, p)
		}
	}
	for _, pid := range children(os.Getpid(), numbers(t.self+"/task")) {
		visit(pid, nil)
	}
	for pid, p := range t.live {
		// The children files can skip a process while others exit.
		if _, err := os.Stat(p.dir); seen[pid] == nil && err == nil {
			visit(pid, nil)
		} else if seen[pid] == nil {
			t.retire(p)
		}
	}
	t.live = seen
	return open
}

// look updates one process. It reads the descriptors before the name, so that a rank
// which its launcher has only just forked never has its own sockets put down to the launcher.
func (t *Tree) look(p, parent *process, open *Open, now time.Time) {
	targets := t.targets(p.dir)
	status := string(t.read(p.dir + "/status"))
	if name := host.Field(status, "Name"); name != "" && (name != p.Name || p.environ == nil) {
		// In the middle of an exec the name is new and the environment still empty.
		p.Name, p.environ = strings.Clone(name), nil
		p.Launcher = launcher.IsProgram(name) || launcher.IsRemoteShell(name) && parent != nil && parent.Launcher
		t.readEnviron(p)
	}
	if namespace, err := os.Readlink(p.dir + "/ns/net"); err == nil {
		p.Remote = namespace != t.namespace
		t.HasRemote = t.HasRemote || p.Remote
	}
	t.noteRefusal(p, targets == nil)
	sockets, sharedSize := len(p.sockets), p.sharedSize
	p.sharedSize = host.Field(status, "RssShmem")
	if !p.Remote {
		t.noteOpen(p, targets, open)
		open.Launchers = append(open.Launchers, launcher.Servers(p.environ)...)
	}
	// Reading the maps holds up the process's page faults, so it is done ever
	// more seldom, and while it is young whenever it seems to set up a transport.
	changed := len(p.sockets) != sockets || p.sharedSize != sharedSize
	if !p.Launcher && (changed && now.Sub(p.born) < 10*time.Second || now.After(p.mapsDue)) {
		p.mapsDue = now.Add(min(max(now.Sub(p.born)/4, 10*time.Millisecond), 5*time.Second))
		t.noteQuota(p)
		t.noteMaps(p, string(t.read(p.dir+"/maps")))
	}
}

func (t *Tree) readEnviron(p *process) {
	content := t.read(p.dir + "/environ")
	if len(content) == 0 {
		return
	}
	p.environ = []string{}
	values := map[string]string{}
	for variable := range bytes.SplitSeq(content, []byte{0}) {
		name, value, _ := strings.Cut(string(variable), "=")
		values[name] = value
		if strings.HasPrefix(name, "PMIX_SERVER_URI") || slices.Contains(settings, name) {
			p.environ = append(p.environ, string(variable))
		}
	}
	if rank, ok := launcher.Detect(func(name string) string { return values[name] }); ok && !p.Launcher {
		p.Rank, t.WorldSize = &rank.Rank, rank.Size
	}
	t.noteSettings(p.environ)
}

var settings = []string{
	"OMPI_COMM_WORLD_SIZE", "OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_btl_tcp_if_include",
	"OMPI_MCA_btl_tcp_if_exclude",
	"UCX_TLS", "UCX_NET_DEVICES", "OMP_PROC_BIND",
}

func (t *Tree) noteSettings(environ []string) {
	for _, variable := range environ {
		if name, value, _ := strings.Cut(variable, "="); slices.Contains(settings, name) && t.Settings[name] == "" {
			t.Settings[name] = value
		}
	}
}

// childLister returns a function that lists a process's children, good for one poll.
func (t *Tree) childLister() func(pid int, tids []int) []int {
	if t.byScan {
		byParent := map[int][]int{}
		for _, pid := range numbers("/proc") {
			if stat := t.stat("/proc/" + strconv.Itoa(pid)); stat != nil {
				parent, _ := strconv.Atoi(stat[statParent])
				byParent[parent] = append(byParent[parent], pid)
			}
		}
		return func(pid int, _ []int) []int { return byParent[pid] }
	}
	return func(pid int, tids []int) (children []int) {
		for _, tid := range tids {
			list := t.read("/proc/" + strconv.Itoa(pid) + "/task/" + strconv.Itoa(tid) + "/children")
			children = append(children, integers(strings.Fields(string(list)))...)
		}
		return children
	}
}

// Has reports whether a process or thread was the job's at the last poll.
func (t *Tree) Has(id int) bool {
	for _, p := range t.live {
		if p.threads[id] != nil {
			return true
		}
	}
	return false
}

// IsOwnThread reports whether an id is that of a thread of this process, which no Tree holds.
func IsOwnThread(id int) bool {
	_, err := os.Stat("/proc/self/task/" + strconv.Itoa(id))
	return err == nil
}
