package spawn

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/process"
)

// SSH starts a server on another host, and returns the address to measure against. The destination
// is [USER@]HOST[:PORT], where PORT is the server's. The program is as in process.Remote.
func SSH(ctx context.Context, destination, program string, key control.Key, args ...string) (*Server, string, error) {
	login, port := SplitDestination(destination)
	args = slices.Concat([]string{"serve", "--" + Flag}, args)
	if port != "" {
		args = append(args, "--listen", ":"+port)
	}
	remote := process.Remote{Login: login, Program: program}
	host, err := remote.Address(ctx)
	if err != nil {
		return nil, "", err
	}
	far, err := remote.Rawlat(args...)
	if err != nil {
		return nil, "", err
	}
	server, err := greet(ctx, far, key)
	if err != nil {
		return nil, "", err
	}
	return server, net.JoinHostPort(host, strconv.Itoa(int(server.Port))), nil
}

// SplitDestination splits [USER@]HOST[:PORT]. The login is what ssh takes: all but the port.
func SplitDestination(destination string) (login, port string) {
	user := destination[:strings.LastIndex(destination, "@")+1]
	host, port := control.SplitAddress(destination[len(user):], "")
	return user + host, port
}
