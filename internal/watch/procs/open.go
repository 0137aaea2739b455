package procs

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// SocketKind is the protocol of a socket, as far as it matters here.
type SocketKind int

// The kinds of socket.
const (
	Local SocketKind = iota // Unix, netlink and the like
	TCP
	Internet  // UDP or MPTCP, which socket diagnostics show too
	OtherIP   // raw IP, SCTP and the like, which only eBPF counts
	LinkLevel // packet and XDP sockets, which nothing here counts
)

// Socket is one socket of the job.
type Socket struct {
	Kind     SocketKind
	Launcher bool
}

// Open is what the job had open at one poll.
type Open struct {
	Sockets   map[uint64]Socket // by inode
	Devices   []string          // files in /dev through which traffic can bypass the kernel
	Launchers []netip.AddrPort  // where the environment says that the launcher listens
	Changed   bool              // a process or socket is new
}

var bypassDevices = []string{"/dev/infiniband/uverbs", "/dev/hfi1", "/dev/ipath", "/dev/cxi", "/dev/onload",
	"/dev/vfio/"}

func (t *Tree) noteOpen(p *process, targets map[string]string, open *Open) {
	held := map[uint64]SocketKind{}
	for fd, target := range targets {
		if inode, ok := socketInode(target); ok && !t.inherited[inode] {
			kind, known := p.sockets[inode]
			if !known {
				if kind, known = socketKind(p.dir+"/fd/"+fd, target); !known {
					continue
				}
				open.Changed = true
				if kind != Local {
					t.noteCgroup(p)
				}
			}
			held[inode] = kind
			// Parents come first, and a child holds its launcher's sockets between fork and exec.
			if _, noted := open.Sockets[inode]; !noted && kind != Local {
				open.Sockets[inode] = Socket{kind, p.Launcher}
			}
		}
		for _, prefix := range bypassDevices {
			if strings.HasPrefix(target, prefix) && !p.Launcher {
				open.Devices = append(open.Devices, target)
			}
		}
	}
	p.sockets = held
}

// noteCgroup finds a process that was moved, as su and systemd-run move theirs.
func (t *Tree) noteCgroup(p *process) {
	if t.Cgroup != "" && t.Strayed == "" && !p.Launcher {
		if groups := string(t.read(p.dir + "/cgroup")); groups != "" && !strings.Contains(groups, "/"+t.Cgroup) {
			t.Strayed = p.Name
		}
	}
}

func socketInode(target string) (uint64, bool) {
	digits, ok := strings.CutPrefix(target, "socket:[")
	if !ok {
		return 0, false
	}
	inode, err := strconv.ParseUint(strings.TrimSuffix(digits, "]"), 10, 64)
	return inode, err == nil
}

// socketKind fails if the descriptor no longer refers to target.
func socketKind(path, target string) (SocketKind, bool) {
	var name, again [64]byte
	n, err := unix.Getxattr(path, "system.sockprotoname", name[:])
	if m, linkErr := unix.Readlink(path, again[:]); linkErr != nil || string(again[:m]) != target {
		return Local, false
	}
	if err != nil {
		return Internet, true // socket diagnostics will tell
	}
	switch strings.TrimSuffix(unix.ByteSliceToString(name[:n]), "v6") {
	case "TCP":
		return TCP, true
	case "UDP", "MPTCP": // whose subflows are TCP sockets with its inode
		return Internet, true
	case "RAW", "PING", "SCTP", "UDP-Lite", "UDPLITE", "DCCP":
		return OtherIP, true
	case "PACKET", "XDP", "RDS", "SMC", "SMC6", "TIPC":
		return LinkLevel, true
	}
	return Local, true
}

// noteRefusal tells a process that hides its descriptors, as a setuid one does,
// from one that is exiting or in the middle of an exec.
func (t *Tree) noteRefusal(p *process, refused bool) {
	if !refused {
		p.refusals = 0
		return
	}
	if stat := t.stat(p.dir); stat != nil && stat[statSize] != "0" {
		p.refusals++
	}
	if p.refusals > 1 && t.Unreadable == "" {
		t.Unreadable = fmt.Sprintf("%s/fd (%s) may not be read", p.dir, p.Name)
	}
}
