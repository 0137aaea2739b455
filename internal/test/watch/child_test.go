package watchtest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/testenv"
)

// sh runs a script on this machine's own network, in which $0 is rawlat.
func sh(t *testing.T, script string) outcome {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script, testenv.Binary(t))
	cmd.Dir = t.TempDir()
	return capture(t, cmd.Dir, cmd)
}

func TestStatus(t *testing.T) {
	for _, c := range []struct {
		script string
		status int
		said   string
	}{
		{`$0 watch true`, 0, "none seen on any link"},
		{`$0 watch --expect lo -- true`, 4, "the evidence cannot tell"},
		{`$0 watch --expect lo -- sh -c 'exit 42'`, 42, "exit status 42"},
		{`$0 watch -- sh -c 'kill -KILL $$'; exit $?`, 137, "exit status 137"},
		{`$0 watch -o out -- no-such-program; s=$?; rmdir out && exit $s`, 127, "not found in PATH"},
		{`touch here; $0 watch -- here`, 127, "write ./here"},
		{`touch here; $0 watch -- ./here`, 126, "permission denied"},
		{`echo 'exit 9' >plain; chmod +x plain; $0 watch -- ./plain`, 9, ""},
		{`$0 watch`, 2, "name the command"},
		{`$0 watch --expect no0 -- true`, 2, "it has lo"},
		{`$0 watch --expect '' -- true`, 2, "is empty"},
		{`$0 watch --json-file no/out.json -- touch ran; s=$?; test ! -e ran && exit $s`, 1, "no/out.json"},
		{`$0 watch --json-file /dev/full -- true`, 1, "no space left"},
		{`$0 watch --json-file /dev/stdout -- echo first >both; cat both >&2`, 0, `first { "kind": "watch"`},
		{`for n in 1 2; do $0 watch -o out --json-file a.json true; done; s=$?; test -s a.json && exit $s`, 1, "--force"},
		{`$0 watch --expect lo,no0 -- true`, 2, `"no0"`},
		{`PMI_RANK=0 PMI_SIZE=1 $0 watch --expect lo,no0 -- true`, 4, "cannot tell"},
		{`PMI_RANK=0 PMI_SIZE=1 $0 watch --expect no0,no1 -- true`, 2, "it has lo"},
		{`$0 watch -o out true && $0 watch -o out --force false; $0 report out >&2`, 0, "false,"},
		{`$0 watch -o out true; $0 watch -o out --force no-such-program; $0 report out`, 0, "true,"},
		{`$0 watch -o out -- sh -c 'kill -KILL $PPID'; $0 report out`, 0, "killed before"},
		{`PMI_RANK=1 PMI_SIZE=3 $0 watch --json-file a.json true && test -s a.rank1.json && $0 report rawlat-watch*`, 0, "missing ranks 0,2"},
		{`for n in 2 3; do SLURM_PROCID=1 SLURM_NTASKS=$n $0 watch -o $n true; done; $0 report 2 3`, 1, "not all ranks of one job"},
	} {
		t.Run(c.script, func(t *testing.T) { sh(t, c.script).exited(c.status).said(c.said) })
	}
}

func TestTheCommandSeesNoDifference(t *testing.T) {
	const look = `sh -c 'cat; echo to seven >&7; ls /proc/$$/fd; env; umask; ulimit -n; printf "[%s]" "$@"; grep "^Sig[BI]" /proc/self/status' a "" "b c" --json`
	const around = `trap "" HUP; ulimit -Sn 500; echo input | %s 7>&1 3</dev/null 4</dev/null`
	plain, watched := sh(t, "cd /; "+fmt.Sprintf(around, look)), sh(t, "cd /; "+fmt.Sprintf(around, "$0 watch -- "+look))
	strip := func(o outcome) string { return strings.ReplaceAll(o.stdout, o.dir, "") } // in OLDPWD
	if !strings.HasPrefix(plain.stdout, "input\nto seven\n") || strip(plain) != strip(watched) {
		t.Errorf("unwatched:\n%s\nwatched:\n%s", plain.stdout, watched.stdout)
	}
}

func TestDeathBySignalIsRepeated(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGSEGV, syscall.SIGPIPE, syscall.SIGKILL} {
		cmd := exec.Command(testenv.Binary(t), "watch", "--", "sh", "-c", fmt.Sprintf("ulimit -c 0; kill -%d $$", sig))
		o := capture(t, "", cmd)
		if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != sig || strings.Contains(o.stderr, "goroutine") {
			t.Errorf("after %v: %v", sig, cmd.ProcessState)
		}
	}
}

func TestAClosedPipeIsSeenAtOnce(t *testing.T) {
	cmd := exec.Command(testenv.Binary(t), "watch", "--", "sh", "-c", "exec >&-; read line")
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(t, cmd.Start())
	timeout := time.AfterFunc(time.Minute, func() { in.Close() })
	must(io.ReadAll(out))
	if !timeout.Stop() {
		t.Error("stdout stayed open until the command ended")
	}
	must(io.WriteString(in, "\n"))
	check(t, cmd.Wait())
}

// signalled is a watched helper that prints the signals it gets, in a process group of their own.
type signalled struct {
	*exec.Cmd
	lines *bufio.Scanner
	child string
}

func startSignalled(t *testing.T) signalled {
	cmd := exec.CommandContext(t.Context(), testenv.Binary(t), "watch", "--no-ebpf", "--", must(os.Executable()), helperWord, "signals")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(t, cmd.Start())
	timeout := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() { timeout.Stop() })
	lines.Scan()
	return signalled{cmd, lines, lines.Text()}
}

func (s signalled) gets(t *testing.T, target int, sig syscall.Signal) {
	t.Helper()
	check(t, syscall.Kill(target, sig))
	if s.lines.Scan(); s.lines.Text() != strconv.Itoa(int(sig)) {
		t.Fatalf("sent signal %d to %d, and the command got %q", sig, target, s.lines.Text())
	}
}

func TestEachSignalArrivesOnce(t *testing.T) {
	s := startSignalled(t)
	pid := s.Process.Pid
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1} {
		s.gets(t, -pid, sig)
		s.gets(t, pid, 40) // handled after the one above, so a second copy of that would come first
		s.gets(t, pid, sig)
	}
	s.gets(t, pid, syscall.SIGTERM)
	if _ = s.Wait(); s.ProcessState.ExitCode() != 7 {
		t.Errorf("ended with %v, want the command's status 7", s.ProcessState)
	}
}

func awaitState(t *testing.T, pid, states string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		state := "X"
		if stat, err := os.ReadFile(filepath.Join("/proc", pid, "stat")); err == nil {
			state = strings.Fields(string(stat))[2]
		}
		if strings.Contains(states, state) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("process %s is in state %s, want one of %s", pid, state, states)
		}
	}
}

func TestStopContinueAndKill(t *testing.T) {
	s := startSignalled(t)
	pid := s.Process.Pid
	for _, target := range []int{-pid, pid} {
		check(t, syscall.Kill(target, syscall.SIGTSTP))
		awaitState(t, s.child, "T")
		awaitState(t, strconv.Itoa(pid), "T")
		check(t, syscall.Kill(target, syscall.SIGCONT))
		s.gets(t, pid, syscall.SIGUSR1)
	}
	check(t, s.Process.Kill())
	_ = s.Wait()
	awaitState(t, s.child, "XZ")
}
