// Package inject adds a known delay, loss or other cause of slowness to a lab,
// so that anyone can watch the instrument find it.
package inject

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/sys/tc"
)

//go:generate ../../../scripts/bpf2go inject

// Place is where a delay is injected. The request and the reply each meet it once.
type Place string

// The places.
const (
	Switch    Place = "switch"    // inside the bridge or router
	Stack     Place = "stack"     // in each host's receive stack
	Userspace Place = "userspace" // in each program, on receiving
	// Drop is no delay: the reflector drops one request in Delay.OneIn as it comes in.
	Drop Place = "drop"
)

// Delay is what one crossing of a place takes in addition.
type Delay struct {
	Fixed time.Duration
	// PerKilobyte grows with the frame, as in a store-and-forward switch.
	PerKilobyte time.Duration
	// OneIn, if set, picks one packet in so many at random, and leaves the others alone.
	OneIn uint32
}

// The CPU spins through a delay with bottom halves off, so it is kept short.
const (
	maxFixed       = 10 * time.Millisecond
	maxPerKilobyte = 100 * time.Microsecond
)

// Parse reads a setting such as "switch=20us", "switch=1us+8ns/B", "switch=100us/200" or "drop=1/1000".
func Parse(setting string) (Place, Delay, error) {
	name, terms, _ := strings.Cut(setting, "=")
	place := Place(name)
	if place != Switch && place != Stack && place != Userspace && place != Drop {
		return "", Delay{}, fmt.Errorf("%q is no place to inject a delay: write switch=20us, "+
			"stack=20us or userspace=20us, "+
			"or plant a cause as task=200us/10ms, throttle=8ms/10ms, stop=2ms/50ms or drop=1/1000", name)
	}
	var delay Delay
	if i := strings.LastIndex(terms, "/"); i >= 0 && place != Userspace {
		if odds, err := strconv.ParseUint(terms[i+1:], 10, 32); err == nil && odds > 0 {
			terms, delay.OneIn = terms[:i], uint32(odds)
		}
	}
	if place == Drop {
		// The control channel crosses the same interface, and must get through.
		if terms != "1" || delay.OneIn < 10 {
			return "", Delay{}, errors.New("write a drop as drop=1/1000, for at most one request in 10")
		}
		return place, delay, nil
	}
	for term := range strings.SplitSeq(terms, "+") {
		text, perByte := strings.CutSuffix(term, "/B")
		if perByte { // a thousandfold keeps fractions of a nanosecond
			text = strings.Replace(text, "ns", "us", 1)
		}
		d, err := time.ParseDuration(text)
		switch {
		case err != nil || d < 0 || perByte && !strings.HasSuffix(term, "ns/B"):
			return "", Delay{}, fmt.Errorf("%q is no delay: write it as 20us, 8ns/B or 1us+8ns/B, "+
				"or as 100us/200 for one packet in 200", terms)
		case perByte && place == Userspace:
			return "", Delay{}, errors.New("a delay in userspace cannot grow with the size")
		case d > maxFixed:
			delay.Fixed = d
		case perByte:
			delay.PerKilobyte += d
		default:
			delay.Fixed += d
		}
		if delay.Fixed > maxFixed || delay.PerKilobyte > maxPerKilobyte {
			return "", Delay{}, fmt.Errorf("a delay may be at most %v and 100ns/B", maxFixed)
		}
	}
	return place, delay, nil
}

// Injector delays the packets that come in on some interfaces. It runs behind
// any stamping program, so the delay falls after dev_in.
type Injector struct {
	object *bpf.Object
	links  bpf.Links
}

// New loads an injector that delays nothing yet.
func New() (*Injector, error) {
	spec, err := loadInject()
	if err != nil {
		return nil, err
	}
	object, err := bpf.Load(spec)
	if err != nil {
		return nil, err
	}
	return &Injector{object: object}, nil
}

// Set changes the delay.
func (i *Injector) Set(delay Delay) error {
	variables := i.object.Variables
	return errors.Join(
		variables["fixed_ns"].Set(uint64(delay.Fixed)),
		variables["per_byte_ps"].Set(uint64(delay.PerKilobyte)), // nanoseconds a kilobyte are picoseconds a byte
		variables["one_in"].Set(delay.OneIn))
}

// Attach puts the injector on one of a host's interfaces, for the packets that come in.
func (i *Injector) Attach(host *netlab.Host, iface string) error {
	return i.attach(host, iface, func(links *bpf.Links, device netlink.Link) error {
		return links.TC(i.object, "rawlat_delay", tc.Hook{Interface: device.Attrs().Index, Last: true})
	})
}

// attach makes links inside a host, where they must also be closed.
func (i *Injector) attach(host *netlab.Host, iface string, hook func(*bpf.Links, netlink.Link) error) error {
	var links bpf.Links
	i.links.Add(func() error { return host.Do(links.Close) })
	return host.Do(func() error {
		device, err := netlink.LinkByName(iface)
		if err != nil {
			return err
		}
		return hook(&links, device)
	})
}

// Into injects a delay at Switch or Stack, or a Drop.
func Into(n *netlab.Network, place Place, delay Delay) (*Injector, error) {
	i, err := New()
	if err != nil {
		return nil, err
	}
	switch place {
	case Drop:
		// The odds come first, or every packet would be dropped.
		err = errors.Join(i.Set(delay), i.object.Variables["drops"].Set(true),
			i.Attach(n.Reflector, netlab.HostInterface))
	case Switch:
		err = errors.Join(i.Attach(n.Middle, netlab.ProberPort), i.Attach(n.Middle, netlab.ReflectorPort))
	default:
		err = errors.Join(i.Attach(n.Prober, netlab.HostInterface), i.Attach(n.Reflector, netlab.HostInterface))
	}
	if err = errors.Join(err, i.Set(delay)); err != nil {
		return nil, errors.Join(err, i.Close())
	}
	return i, nil
}

// Close takes the injector off its interfaces.
func (i *Injector) Close() error {
	defer i.object.Close()
	return i.links.Close()
}
