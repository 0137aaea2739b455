package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func TestSSHStartsTheFarSide(t *testing.T) {
	n := rig.New(t, netlab.Switched, false)
	dir := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		rig.Must(t, os.WriteFile(path, []byte(text), 0o700))
		return path
	}
	key := filepath.Join(dir, "key")
	keygen := rig.Command(t, "ssh-keygen -q -t ed25519 -f", key, "-N")
	keygen.Args = append(keygen.Args, "")
	rig.Start(t, nil, keygen).Expect(0)
	rig.Must(t, os.MkdirAll("/run/sshd", 0o755))
	daemon := write("sshd_config", fmt.Sprintf("HostKey %s\nAuthorizedKeysFile %[1]s.pub\nStrictModes no\nPidFile none\nSetEnv HOME=%s\n", key, dir))
	for _, host := range []*netlab.Host{n.Reflector, n.Middle} {
		rig.Start(t, host, rig.Command(t, "sshd -D -e -f", daemon)).Await("listening")
	}
	// ssh finds its configuration by the account's home, so a wrapper names this one.
	settings := write("config", fmt.Sprintf("IdentityFile %s\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking no\nBatchMode yes\n"+
		"Host far\nHostName %s\n", key, n.ReflectorAddress))
	write("ssh", fmt.Sprintf("#!/bin/sh\necho \"$*\" >>%s/arguments\nexec %s -F %s \"$@\"\n", dir, testenv.Program(t, "ssh"), settings))
	run := func(args ...string) *rig.Process {
		cmd := rig.Rawlat(t, append([]string{"run --ssh", brief, layers}, args...)...)
		cmd.Env = append(cmd.Env, "PATH="+dir+":"+os.Getenv("PATH"), "RAWLAT_KEY=")
		return rig.Start(t, n.Prober, cmd)
	}

	for _, s := range run("root@far --via", n.MiddleAddress.String()).Expect(0).Summary().Series {
		if wantSplit(t, s); s.Switch == nil {
			t.Errorf("%s has no switch", s.ID)
		}
	}
	rig.Eventually(t, "the far side to end", func() bool { return n.Shell(n.Reflector, "ss -Htln sport 18700") == "" })
	if arguments, _ := os.ReadFile(filepath.Join(dir, "arguments")); regexp.MustCompile(`[0-9a-f]{64}`).Match(arguments) {
		t.Errorf("the key was on a command line: %s", arguments)
	}
	run("far --remote-path /no/such/rawlat").Expect(1, "far has no rawlat", "--remote-path")
	run("nobody-at-all@far").Expect(1, "Permission denied")
}
