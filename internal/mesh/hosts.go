package mesh

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/control/spawn"
	"github.com/rawlat/rawlat/internal/mesh/hostlist"
	"github.com/rawlat/rawlat/internal/session/wire"
)

// Serving returns the members for hosts on which "rawlat serve" runs already.
func Serving(hosts []hostlist.Host) (members []Member) {
	for _, host := range hosts {
		server := hostlist.Host{Name: host.Name, Port: cmp.Or(host.Port, wire.DefaultPort)}
		members = append(members, Member{Name: host.String(), Address: server.String()})
	}
	return members
}

// SSH says how to start servers through ssh.
type SSH struct {
	Program  string
	Args     []string // of serve
	Deadline time.Duration
}

// Start starts a server on each host. One that does not come up is an absent member.
func (s SSH) Start(ctx context.Context, hosts []hostlist.Host, key control.Key) (members []Member, stop func()) {
	const atOnce = 64
	members, servers, turns := Serving(hosts), make([]*spawn.Server, len(hosts)), make(chan struct{}, atOnce)
	var work sync.WaitGroup
	for i, host := range hosts {
		turns <- struct{}{}
		work.Go(func() {
			defer func() { <-turns }()
			ctx, cancel := context.WithTimeoutCause(ctx, s.Deadline, fmt.Errorf("the --deadline of %v passed", s.Deadline))
			defer cancel()
			destination := host.String()
			if host.User != "" {
				destination = host.User + "@" + destination
			}
			servers[i], members[i].Address, members[i].Absent = spawn.SSH(ctx, destination, s.Program, key, s.Args...)
			if servers[i] != nil {
				members[i].Far = servers[i].Far
			}
		})
	}
	work.Wait()
	return members, func() {
		for _, server := range servers {
			if server != nil {
				work.Go(server.Stop)
			}
		}
		work.Wait()
	}
}
