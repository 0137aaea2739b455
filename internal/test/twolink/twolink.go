// Package twolink is two hosts for MPI jobs, made of namespaces and joined by two links:
//
//	nodea                                    nodeb
//	mgmt0 198.19.1.1 ------ veth ------ 198.19.1.2 mgmt0    where the host names resolve
//	fast0 198.19.2.1 ------ veth ------ 198.19.2.2 fast0
//
// Each has its own host name, /etc/hosts, /sys and /dev/shm, and no route to anywhere else.
package twolink

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// User is whom a command runs as.
type User int

// The users.
const (
	Root   User = 0
	Nobody User = 65534
)

func (u User) String() string { return map[User]string{Root: "root", Nobody: "user"}[u] }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// OpenDir returns a temporary folder that any user may write.
func OpenDir(t testing.TB) string {
	dir := must(os.MkdirTemp("", "rawlat-twolink-"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	rig.Must(t, os.Chmod(dir, 0o777))
	return dir
}

// Rig is the two hosts.
type Rig struct {
	Dir   string            // comes first in PATH, and holds rawlat and agent, which starts a launcher's daemon on nodeb
	Hosts map[string]string // the PID that holds each one's namespaces
}

const hostScript = `
hostname "$0"
mount --bind hosts /etc/hosts
mount -t tmpfs tmpfs /dev/shm
mkdir "sys.$0"
mount -t sysfs sysfs "sys.$0"
mount --rbind /sys/fs/cgroup "sys.$0/fs/cgroup"
mount --move "sys.$0" /sys
ip link set lo up
echo ready
exec cat`

// New builds the hosts. It needs root.
func New(t testing.TB) *Rig {
	testenv.Root(t)
	for _, program := range []string{"unshare", "nsenter", "ip", "hostname", "mount"} {
		testenv.Program(t, program)
	}
	r := &Rig{Dir: OpenDir(t), Hosts: map[string]string{}}
	for name, content := range map[string][]byte{
		"hosts": []byte("127.0.0.1 localhost\n198.19.1.1 nodea\n198.19.1.2 nodeb\n"),
		// Called as ssh would be. It needs no privilege, and nodeb's processes are no descendants of the caller.
		"agent": []byte("#!/bin/sh\nshift\necho \"$*\" >" + r.Dir + "/calls.$(id -u)\n"),
	} {
		rig.Must(t, os.WriteFile(filepath.Join(r.Dir, name), content, 0o755))
	}
	rig.Must(t, os.Symlink(testenv.Binary(t), filepath.Join(r.Dir, "rawlat")))
	for _, name := range []string{"nodea", "nodeb"} {
		holder := exec.Command("unshare", "--net", "--uts", "--mount", "sh", "-ec", hostScript, name)
		holder.Dir, holder.Env = r.Dir, r.environ(r.Dir)
		StartUntilCleanup(t, holder)
		r.Hosts[name] = strconv.Itoa(holder.Process.Pid)
	}
	for subnet, link := range map[int]string{1: "mgmt0", 2: "fast0"} {
		r.Shell(t, "nodea", "ip link add %s type veth peer name %[1]s netns %s", link, r.Hosts["nodeb"])
		for i, name := range []string{"nodea", "nodeb"} {
			r.Shell(t, name, "ip addr add 198.19.%d.%d/24 dev %s; ip link set %[3]s addrgenmode none; "+
				"ip addr add fd00:%[1]d::%[2]d/64 dev %[3]s nodad; ip link set %[3]s up", subnet, i+1, link)
		}
	}
	r.answerAgent(t, Root)
	r.answerAgent(t, Nobody)
	return r
}

// StartUntilCleanup starts a command that prints a line when it is ready and ends with its input.
func StartUntilCleanup(t testing.TB, cmd *exec.Cmd) (line string) {
	t.Helper()
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	cmd.Stderr = os.Stderr
	rig.Must(t, cmd.Start())
	t.Cleanup(func() {
		in.Close()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatalf("%v never became ready: %v", cmd.Args, err)
	}
	return strings.TrimSpace(line)
}

func (r *Rig) answerAgent(t testing.TB, as User) {
	path := filepath.Join(r.Dir, "calls."+strconv.Itoa(int(as)))
	rig.Must(t, syscall.Mkfifo(path, 0o600))
	rig.Must(t, os.Chown(path, int(as), int(as)))
	calls := must(os.OpenFile(path, os.O_RDWR, 0))
	t.Cleanup(func() { calls.Close() })
	home := OpenDir(t)
	go func() {
		for lines := bufio.NewScanner(calls); lines.Scan(); {
			cmd := r.Command(t.Context(), "nodeb", as, home, "sh", "-c", lines.Text())
			go cmd.Run() //nolint:errcheck // the launcher reports a daemon that fails
		}
	}()
}

func (r *Rig) environ(home string) []string {
	return []string{
		"PATH=" + r.Dir + ":/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + home, "TMPDIR=" + home,
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_plm_rsh_agent=" + r.Dir + "/agent",
		"OMPI_MCA_hwloc_base_binding_policy=none", // both hosts would bind their first rank to the same core
		"OMPI_MCA_mtl=^psm,psm2,ofi",              // each takes a fraction of a second to find no adapter
	}
}

// Command returns a command to be run on a host, in a folder that is also its home.
func (r *Rig) Command(ctx context.Context, host string, as User, dir string, args ...string) *exec.Cmd {
	id := strconv.Itoa(int(as))
	cmd := exec.CommandContext(ctx, "nsenter",
		append([]string{"-t", r.Hosts[host], "-n", "-u", "-m", "--wdns=" + dir, "-S", id, "-G", id}, args...)...)
	cmd.Env, cmd.WaitDelay = r.environ(dir), 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

// Shell runs a shell command that must succeed, as root.
func (r *Rig) Shell(t testing.TB, host, format string, args ...any) {
	t.Helper()
	if out, err := r.Command(t.Context(), host, Root, r.Dir, "sh", "-ec",
		fmt.Sprintf(format, args...)).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", format, err, out)
	}
}

// AwaitCarrier waits for the kernel to report the links up, which takes it up to a second. UCX goes by that.
func (r *Rig) AwaitCarrier(t testing.TB) {
	for name := range r.Hosts {
		r.Shell(t, name, "until [ $(ip -o link show | grep -c 'state UP') = 2 ]; do sleep 0.05; done")
	}
}
