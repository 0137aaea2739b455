// Package rendezvous brings the ranks of a job together. Rank 0 sends out an
// invitation, through PMI or else a shared folder, and every other rank calls
// it with the key from that. So a stale invitation leads nowhere, and a rank
// that never starts holds nobody up for more than a deadline.
package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/mesh/agent"
)

const (
	maxMessage   = 4096
	maxAddresses = 8 // a PMI value has room for so many
	dialLimit    = 2 * time.Second
)

// Job is this rank's view of its job.
type Job struct {
	Self     launcher.Rank
	Folder   string // shared by all nodes; by default one in the user's home
	Network  string // to be measured
	Deadline time.Duration
	Port     uint16 // of this rank's server
}

// pmiGrace is how long PMI gets before the folder is used as well.
func (j Job) pmiGrace() time.Duration { return min(j.Deadline/2, 3*time.Second) }

// invitation is the job's key, and where rank 0 may be called, the likeliest first.
type invitation struct {
	key       control.Key
	addresses []netip.AddrPort
}

// registration is what a rank says to rank 0.
type registration struct {
	Rank int    `json:"rank"`
	Size int    `json:"size"`
	Name string `json:"name"`
	Port uint16 `json:"port"`
}

type reply struct {
	Refusal string `json:"refusal,omitempty"`
}

func (i invitation) String() string {
	words := []string{i.key.Hex()}
	for _, address := range i.addresses {
		words = append(words, address.String())
	}
	return strings.Join(words, ",")
}

func parseInvitation(text string) (i invitation, err error) {
	words := strings.Split(strings.TrimSpace(text), ",")
	if i.key, err = control.ParseKey(words[0]); err != nil || len(words) < 2 || len(words) > 1+maxAddresses {
		return i, errors.New("the invitation is damaged")
	}
	for _, word := range words[1:] {
		address, err := netip.ParseAddrPort(word)
		if err != nil {
			return i, fmt.Errorf("the invitation is damaged: %w", err)
		}
		i.addresses = append(i.addresses, address)
	}
	return i, nil
}

// invite offers the addresses of this host's name first, then that on the network to be measured, then the rest.
func (j Job) invite(ctx context.Context, key control.Key, port uint16) (invitation, error) {
	own, err := agent.Addresses()
	if err != nil || len(own) == 0 {
		return invitation{}, errors.Join(errors.New("this host has no address"), err)
	}
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	name, _ := os.Hostname()
	likely, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if measured, err := agent.Locate(j.Network, netip.Addr{}); err == nil {
		likely = append(likely, measured.Addr)
	}
	for _, address := range own {
		likely = append(likely, address.Addr)
	}
	i := invitation{key: key}
	for _, address := range likely {
		candidate := netip.AddrPortFrom(address.Unmap(), port)
		isOwn := slices.ContainsFunc(own, func(a agent.Address) bool { return a.Addr == candidate.Addr() })
		if isOwn && address.IsLoopback() == own[0].IsLoopback() && !slices.Contains(i.addresses, candidate) &&
			len(i.addresses) < maxAddresses {
			i.addresses = append(i.addresses, candidate)
		}
	}
	return i, nil
}

// withoutOwn leaves out the addresses that this host has too, such as that of a container
// bridge, which is the same on every node. A host that has them all is the sender's, and keeps them.
func (i invitation) withoutOwn(own []agent.Address) []netip.AddrPort {
	others := slices.DeleteFunc(slices.Clone(i.addresses), func(address netip.AddrPort) bool {
		return slices.ContainsFunc(own, func(a agent.Address) bool { return a.Addr == address.Addr() })
	})
	if len(others) == 0 {
		return i.addresses
	}
	return others
}

// call connects to the invitation's sender, if it is still there.
func (i invitation) call(ctx context.Context) (*control.Conn, error) {
	identity, err := control.NewIdentity(i.key)
	if err != nil {
		return nil, err
	}
	var first error
	own, _ := agent.Addresses()
	for _, address := range i.withoutOwn(own) {
		raw, _, err := control.Connect(ctx, address.String(), dialLimit)
		if err == nil {
			var conn *control.Conn
			// A rank 0 that is only busy is tried again at the same address, so that all ranks use one network.
			if conn, err = identity.Client(ctx, raw); !errors.Is(err, control.ErrWrongKey) {
				return conn, err
			}
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}
