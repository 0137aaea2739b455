package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"syscall"

	"github.com/rawlat/rawlat/internal/control/spawn"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/rawlat"
)

// Loopback is the topology of a lab that has no namespaces.
const Loopback netlab.Topology = "loopback"

// ErrNoNamespaces means that the network could not be built.
var ErrNoNamespaces = errors.New("cannot build a network of namespaces")

// Config describes a lab.
type Config struct {
	Topology netlab.Topology
	IPv6     bool
	Delays   map[inject.Place]inject.Delay // at inject.Switch, inject.Stack and inject.Drop
	Plants   map[inject.Plant]inject.Cycle
	Observe  bool // stamp in the middle too
	Rings    bool // give the ends receive rings, which busy polling needs
}

// Lab is a network with its servers running.
type Lab struct {
	Target    rawlat.Target
	Servers   []*process.Far
	cleanup   []func()
	reflector int // its process
	planters  []*inject.Planter
	quota     *inject.Quota
}

// Start builds a lab around this process, which is its prober.
func Start(ctx context.Context, config Config) (*Lab, error) {
	l := &Lab{Target: rawlat.Target{Key: rawlat.NewKey()}}
	err := l.start(ctx, config)
	if err == nil {
		err = l.plant(config.Plants)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Lab) start(ctx context.Context, config Config) (err error) {
	if config.Topology == Loopback {
		address := netip.MustParseAddr("127.0.0.1")
		if config.IPv6 {
			address = netip.IPv6Loopback()
		}
		l.Target.Address, err = l.serve(ctx, (*exec.Cmd).Start, address)
		return err
	}
	prober, err := netlab.ThisHost()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoNamespaces, err)
	}
	network, err := netlab.Build(config.Topology, prober, config.IPv6)
	if errors.Is(err, netlab.ErrNoTunnel) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrNoNamespaces, err)
	}
	l.cleanup = append(l.cleanup, func() { _ = network.Close() })
	if config.Rings {
		if err := network.UseRings(); err != nil {
			return fmt.Errorf("turning on GRO for busy-poll: %w", err)
		}
	}
	for place, delay := range config.Delays {
		injector, err := inject.Into(network, place, delay)
		if err != nil {
			return err
		}
		l.cleanup = append(l.cleanup, func() { _ = injector.Close() })
	}
	if l.Target.Address, err = l.serve(ctx, network.Reflector.Start, network.ReflectorAddress); err != nil {
		return err
	}
	if config.Observe && network.Middle != nil {
		var address string
		address, err = l.serve(ctx, network.Middle.Start, network.MiddleAddress)
		l.Target.Via = append(l.Target.Via, address)
	}
	if config.Observe && network.FarNode != nil && err == nil {
		var address string
		address, err = l.serve(ctx, network.FarNode.Start, network.FarNodeAddress)
		l.Target.Via = append(l.Target.Via, address)
	}
	return err
}

func (l *Lab) serve(ctx context.Context, start func(*exec.Cmd) error, address netip.Addr) (string, error) {
	cmd := self("serve", "--"+spawn.Flag, "--listen", netip.AddrPortFrom(address, 0).String())
	// Ctrl-C is for the prober, which must not find its peers gone.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	server, err := spawn.Start(ctx, cmd, start, l.Target.Key)
	if err != nil {
		return "", fmt.Errorf("starting the lab's server: %w", err)
	}
	l.Servers, l.cleanup = append(l.Servers, server.Far), append(l.cleanup, server.Stop)
	l.reflector = cmp.Or(l.reflector, cmd.Process.Pid) // it is the first
	return netip.AddrPortFrom(address, server.Port).String(), nil
}

func (l *Lab) plant(plants map[inject.Plant]inject.Cycle) error {
	for plant, cycle := range plants {
		if plant == inject.Throttle {
			quota, err := inject.NewQuota(l.reflector, cycle)
			if err != nil {
				return err
			}
			l.quota, l.cleanup = quota, slices.Insert(l.cleanup, 0, quota.Remove) // after the server has ended
			continue
		}
		planter, err := inject.Start(plant, cycle, l.reflector)
		if err != nil {
			return err
		}
		l.planters, l.cleanup = append(l.planters, planter), append(l.cleanup, planter.Close)
	}
	return nil
}

// Aim sets the plants to work, once a run has chosen the reflector's CPUs.
// Before that they would only slow its setting up.
func (l *Lab) Aim(cpus []int) (err error) {
	if l.quota != nil {
		err = l.quota.Enter()
	}
	for _, planter := range l.planters {
		err = errors.Join(err, planter.Aim(cpus))
	}
	return err
}

// Close ends the servers, and with them the namespaces.
func (l *Lab) Close() {
	for _, undo := range slices.Backward(l.cleanup) {
		undo()
	}
}
