package spawn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/control/shell"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/rawlat"
)

// SSH starts a server on another host through the system's ssh, and returns
// the address to measure against. The destination is [USER@]HOST[:PORT], where
// PORT is the server's; ssh's own settings come from its configuration.
// Without a program it uses this one's path if the far host has that, as in a
// shared home, and otherwise the rawlat in its PATH.
func SSH(ctx context.Context, destination, program string, key rawlat.Key, serveArgs ...string) (*Server, string, error) {
	if privilege.Raised() {
		return nil, "", errors.New("a copy of rawlat with capabilities starts no other program: use an ordinary copy for --ssh")
	}
	login, host, port := SplitDestination(destination)
	if port != "" {
		serveArgs = append(serveArgs, "--listen", ":"+port)
	}
	settings, err := exec.CommandContext(ctx, "ssh", "-G", "--", login).Output()
	if err != nil {
		return nil, "", fmt.Errorf("ssh cannot be used for %s (%w): start 'rawlat serve' there yourself", host, err)
	}
	remote := RemoteCommand(program, append([]string{"serve", "--" + Flag}, serveArgs...)...)
	server, err := Start(ctx, exec.Command("ssh", "-T", "--", login, remote), (*exec.Cmd).Start, key)
	if failure, ok := errors.AsType[*exec.ExitError](err); ok && failure.ExitCode() == 127 {
		return nil, "", fmt.Errorf("%s has no rawlat: copy it there, into the PATH or to where --remote-path says", host)
	} else if err != nil {
		return nil, "", fmt.Errorf("starting rawlat on %s through ssh: %w", host, err)
	}
	// The name may be an alias that only ssh knows.
	for line := range strings.Lines(string(settings)) {
		if name, found := strings.CutPrefix(strings.TrimSpace(line), "hostname "); found {
			host = name
		}
	}
	return server, net.JoinHostPort(host, strconv.Itoa(int(server.Port))), nil
}

// SplitDestination splits [USER@]HOST[:PORT]. The login is what ssh takes: all but the port.
func SplitDestination(destination string) (login, host, port string) {
	user := destination[:strings.LastIndex(destination, "@")+1]
	host, port = control.SplitAddress(destination[len(user):], "")
	return user + host, host, port
}

// RemoteCommand returns the line that makes a far host's shell run its rawlat, which is found as SSH says.
func RemoteCommand(program string, args ...string) string {
	script := `p=$0; exec "$p" "$@"`
	if program == "" {
		script = `p=$0; test -x "$p" || p=rawlat; exec "$p" "$@"`
		program, _ = os.Executable()
	}
	return shell.Join(append([]string{"sh", "-c", script, program}, args...))
}
