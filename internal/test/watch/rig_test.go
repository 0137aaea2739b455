// Package watchtest drives "rawlat watch" on two hosts, made of namespaces and joined by two links:
//
//	nodea                                    nodeb
//	mgmt0 198.19.1.1 ------ veth ------ 198.19.1.2 mgmt0    where the host names resolve
//	fast0 198.19.2.1 ------ veth ------ 198.19.2.2 fast0
//
// Each has its own host name, /etc/hosts, /sys and /dev/shm, and no route to anywhere else.
package watchtest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/watch/findings"
)

const (
	mgmtB = "198.19.1.2"
	fastB = "198.19.2.2"
)

type user int

const (
	root   user = 0
	nobody user = 65534
)

func (u user) String() string { return map[user]string{root: "root", nobody: "user"}[u] }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openDir returns a temporary folder that any user may write.
func openDir(t testing.TB) string {
	dir := must(os.MkdirTemp("", "rawlat-watch-"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.Chmod(dir, 0o777))
	return dir
}

type rig struct {
	dir   string
	hosts map[string]string // the PID that holds each one's namespaces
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

func newRig(t testing.TB) *rig {
	testenv.Root(t)
	for _, program := range []string{"unshare", "nsenter", "ip", "hostname", "mount"} {
		testenv.Program(t, program)
	}
	r := &rig{dir: openDir(t), hosts: map[string]string{}}
	for name, content := range map[string][]byte{
		"hosts":  []byte("127.0.0.1 localhost\n198.19.1.1 nodea\n198.19.1.2 nodeb\n"),
		"helper": must(os.ReadFile(must(os.Executable()))),
		// Called as ssh would be. It needs no privilege, and nodeb's processes are no descendants of the caller.
		"agent": []byte("#!/bin/sh\nshift\necho \"$*\" >" + r.dir + "/calls.$(id -u)\n"),
	} {
		check(t, os.WriteFile(filepath.Join(r.dir, name), content, 0o755))
	}
	check(t, os.Symlink(testenv.Binary(t), filepath.Join(r.dir, "rawlat")))
	for _, name := range []string{"nodea", "nodeb"} {
		holder := exec.Command("unshare", "--net", "--uts", "--mount", "sh", "-ec", hostScript, name)
		holder.Dir, holder.Env = r.dir, r.environ(r.dir)
		startUntilCleanup(t, holder)
		r.hosts[name] = strconv.Itoa(holder.Process.Pid)
	}
	for subnet, link := range map[int]string{1: "mgmt0", 2: "fast0"} {
		r.shell(t, "nodea", "ip link add %s type veth peer name %[1]s netns %s", link, r.hosts["nodeb"])
		for i, name := range []string{"nodea", "nodeb"} {
			r.shell(t, name, "ip addr add 198.19.%d.%d/24 dev %s; ip link set %[3]s addrgenmode none; "+
				"ip addr add fd00:%[1]d::%[2]d/64 dev %[3]s nodad; ip link set %[3]s up", subnet, i+1, link)
		}
	}
	r.answerAgent(t, root)
	r.answerAgent(t, nobody)
	return r
}

// startUntilCleanup starts a command that prints a line when it is ready and ends with its input.
func startUntilCleanup(t testing.TB, cmd *exec.Cmd) (line string) {
	t.Helper()
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	cmd.Stderr = os.Stderr
	check(t, cmd.Start())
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

func (r *rig) answerAgent(t testing.TB, as user) {
	path := filepath.Join(r.dir, "calls."+strconv.Itoa(int(as)))
	check(t, syscall.Mkfifo(path, 0o600))
	check(t, os.Chown(path, int(as), int(as)))
	calls := must(os.OpenFile(path, os.O_RDWR, 0))
	t.Cleanup(func() { calls.Close() })
	home := openDir(t)
	go func() {
		for lines := bufio.NewScanner(calls); lines.Scan(); {
			cmd := r.command(t.Context(), "nodeb", as, home, "sh", "-c", lines.Text())
			go cmd.Run() //nolint:errcheck // the launcher reports a daemon that fails
		}
	}()
}

func (r *rig) environ(home string) []string {
	return []string{
		"PATH=" + r.dir + ":/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + home, "TMPDIR=" + home,
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_plm_rsh_agent=" + r.dir + "/agent",
		"OMPI_MCA_hwloc_base_binding_policy=none", // both hosts would bind their first rank to the same core
		"OMPI_MCA_mtl=^psm,psm2,ofi",              // each takes a fraction of a second to find no adapter
	}
}

func (r *rig) command(ctx context.Context, host string, as user, dir string, args ...string) *exec.Cmd {
	id := strconv.Itoa(int(as))
	cmd := exec.CommandContext(ctx, "nsenter",
		append([]string{"-t", r.hosts[host], "-n", "-u", "-m", "--wdns=" + dir, "-S", id, "-G", id}, args...)...)
	cmd.Env, cmd.WaitDelay = r.environ(dir), 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

func (r *rig) shell(t testing.TB, host, format string, args ...any) {
	t.Helper()
	if out, err := r.command(t.Context(), host, root, r.dir, "sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", format, err, out)
	}
}

// serve starts a helper that runs until the test ends.
func (r *rig) serve(t testing.TB, host string, as user, args ...string) {
	startUntilCleanup(t, r.command(context.Background(), host, as, r.dir, append([]string{"helper", helperWord}, args...)...))
}

type outcome struct {
	testing.TB
	dir            string
	status         int
	stdout, stderr string
}

// run runs a shell command on nodea, in a new folder.
func (r *rig) run(t testing.TB, as user, format string, args ...any) outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := openDir(t)
	return capture(t, dir, r.command(ctx, "nodea", as, dir, "sh", "-c", fmt.Sprintf(format, args...)))
}

func capture(t testing.TB, dir string, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	t.Logf("%s\n%s", cmd.Args[len(cmd.Args)-1], &stderr)
	return outcome{t, dir, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (o outcome) exited(status int) outcome {
	o.Helper()
	if o.status != status {
		o.Fatalf("exit status %d, want %d", o.status, status)
	}
	return o
}

// said checks stderr, whatever its line breaks.
func (o outcome) said(phrases ...string) outcome {
	o.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(o.stderr), " "), phrase) {
			o.Errorf("stderr lacks %q", phrase)
		}
	}
	return o
}

// job reads what --json-file out.json wrote.
func (o outcome) job() (job findings.Job) {
	o.Helper()
	check(o, json.Unmarshal(must(os.ReadFile(filepath.Join(o.dir, "out.json"))), &job))
	return job
}

// merged reports on the one folder that the ranks wrote.
func (o outcome) merged() (job findings.Job) {
	o.Helper()
	folders := must(filepath.Glob(filepath.Join(o.dir, "rawlat-watch*")))
	if len(folders) != 1 {
		o.Fatalf("the ranks wrote the folders %v, want one", folders)
	}
	o.Log(capture(o, o.dir, exec.Command(testenv.Binary(o), "report", folders[0])).exited(0).stdout)
	report := capture(o, o.dir, exec.Command(testenv.Binary(o), "report", "--json", folders[0])).exited(0)
	check(o, json.Unmarshal([]byte(report.stdout), &job))
	return job
}

func asEachUser(t *testing.T, name string, test func(t *testing.T, as user)) {
	for _, as := range []user{root, nobody} {
		t.Run(name+"/"+as.String(), func(t *testing.T) { test(t, as) })
	}
}
