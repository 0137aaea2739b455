package verbs

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// place is where a flow leaves this host: a device, one of its ports, and one of that port's GIDs.
type place struct {
	device *ibv.Device
	port   ibv.Port
	gid    ibv.GID
	fit    fit
	fault  error // why it cannot be used
	bridge bool  // it only manages switches
}

// fit says how likely a place is to lead to the peer. More is better.
type fit int

const (
	fitsNothing fit = iota // a link-local or RoCE v1 GID, which only --gid-index selects
	fitsOtherIP
	fitsFamily
	fitsInfiniBand
	fitsRoute
)

func (p place) String() string { return fmt.Sprintf("%s port %d", p.device.Name, p.port.Number) }

// inKernel reports whether the device's packets cross a network interface.
func (p place) inKernel() bool { return p.device.Driver == "rxe" }

// bypasses reports whether a message can leave and arrive without the kernel.
// The on-load adapters leave their protocol to it.
func (p place) bypasses() bool {
	return !p.inKernel() && !slices.Contains([]string{"hfi1", "ib_qib"}, p.device.Driver)
}

func (p place) kind() rail.Kind {
	switch {
	case p.device.EFA:
		return rail.EFA
	case p.port.Ethernet:
		return rail.RoCE
	}
	return rail.InfiniBand
}

// rate is 0 for a software device, whose nominal one limits nothing.
func (p place) rate() record.BitRate {
	if p.inKernel() {
		return 0
	}
	return record.BitRate(p.port.Gigabits * 1e9)
}

// choose opens the port that the prober has asked for. Without such a request it takes
// the port that best fits the route to the peer.
func (c Config) choose(spec probe.Spec) (place, error) {
	places, closeAll, err := c.survey(spec)
	if err != nil {
		return place{}, err
	}
	usable := slices.DeleteFunc(slices.Clone(places), func(p place) bool { return p.fault != nil || p.bridge })
	if len(usable) == 0 {
		closeAll(nil)
		if i := slices.IndexFunc(places, func(p place) bool { return !p.bridge }); i >= 0 {
			return place{}, places[i].fault
		}
		return place{}, fmt.Errorf("%s only manages this host's own switches, and there is no other RDMA port: "+
			"--device overrides this", places[0])
	}
	best := slices.MaxFunc(usable, func(a, b place) int {
		return cmp.Or(cmp.Compare(a.fit, b.fit), cmp.Compare(a.rate(), b.rate()))
	})
	closeAll(best.device)
	return best, nil
}

// survey opens the devices that the Config and the prober allow, and returns at least one place. There
// is one for each port, usable or not. closeAll closes the devices, but for one that is to be kept.
func (c Config) survey(spec probe.Spec) (places []place, closeAll func(keep *ibv.Device), err error) {
	library, err := c.load()
	if err != nil && len(host.RDMAPorts()) == 0 {
		return nil, nil, fmt.Errorf("no RDMA device, and %w", err)
	} else if err != nil {
		return nil, nil, err
	}
	names, err := c.deviceNames(library)
	if err != nil {
		return nil, nil, err
	}
	if asked := spec.Port; asked.Device != "" {
		if !slices.Contains(names, asked.Device) || c.Port != 0 && c.Port != asked.Port {
			return nil, nil, fmt.Errorf("it does not offer port %d of the RDMA device %.64q", asked.Port, asked.Device)
		}
		names = []string{asked.Device}
	}
	var devices []*ibv.Device
	closeAll = func(keep *ibv.Device) {
		for _, device := range devices {
			if device != keep {
				_ = device.Close() // nothing was made on it
			}
		}
	}
	var fault error
	number := cmp.Or(spec.Port.Port, c.Port)
	for _, name := range names {
		device, err := library.Open(name)
		if err != nil {
			fault = cmp.Or(fault, fmt.Errorf("%w: check that this user may open /dev/infiniband/uverbs*", explainLimit(err)))
			continue
		}
		devices = append(devices, device)
		bridge := c.Device == "" && spec.Port.Device == "" && device.Manages()
		for _, port := range device.Ports {
			if number == 0 || port.Number == number {
				places = append(places, c.placeAt(place{device: device, port: port, bridge: bridge}, spec))
			}
		}
		fault = cmp.Or(fault,
			fmt.Errorf("%s has no port %d: give --device-port a number from 1 to %d", name, number, len(device.Ports)))
	}
	if len(places) == 0 {
		closeAll(nil)
		return nil, nil, fault
	}
	return places, closeAll, nil
}

// deviceNames lists the devices that the Config allows, mlx5_2 before mlx5_10.
func (c Config) deviceNames(library *ibv.Library) ([]string, error) {
	names, iWARP := library.Devices()
	slices.SortFunc(names, func(a, b string) int {
		stem := func(name string) string { return strings.TrimRight(name, "0123456789") }
		return cmp.Or(cmp.Compare(stem(a), stem(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
	wanted := strings.FieldsFunc(c.Device, func(r rune) bool { return r == ',' })
	for _, name := range iWARP {
		if len(names) == 0 || slices.Contains(wanted, name) {
			return nil, fmt.Errorf("%s is an iWARP device, which connects only through rdma_cm, and rawlat does not use that: "+
				"the layers tcp, udp and eth measure its port, and 'rawlat check' reads the output of 'ib_send_lat -R'", name)
		}
	}
	if len(names) == 0 {
		return nil, whyNoDevice()
	}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no RDMA device %q: give --device one of %s", name, list(names))
		}
	}
	unwanted := func(name string) bool { return len(wanted) > 0 && !slices.Contains(wanted, name) }
	return slices.DeleteFunc(names, unwanted), nil
}

func whyNoDevice() error {
	if known := host.RDMAPorts(); len(known) > 0 {
		return fmt.Errorf("libibverbs finds no device that rawlat can use, though the kernel has %s: install "+
			"ibverbs-providers, load ib_uverbs, and pass /dev/infiniband into a container", known[0].Device)
	}
	return errors.New("no RDMA device: if there is an adapter, load its driver")
}

// placeAt gives a place the GID that best fits the route to the peer, or a fault.
func (c Config) placeAt(p place, spec probe.Spec) place {
	if p.port.State != ibv.PortActive {
		p.fault = p.whyDown()
		return p
	}
	p.fault = p.whyNoGID(c.GIDIndex)
	for _, gid := range p.port.GIDs {
		fit := fitOf(gid, spec)
		if c.GIDIndex != nil && gid.Index == int(*c.GIDIndex) || c.GIDIndex == nil && fit > p.fit {
			p.gid, p.fit, p.fault = gid, fit, nil
		}
	}
	return p
}

func (p place) whyDown() error {
	if !p.port.Ethernet && (p.port.State == ibv.PortInit || p.port.State == ibv.PortArmed) {
		return fmt.Errorf("%s has a link but no subnet manager has made it active: start opensm on one host", p)
	}
	return fmt.Errorf("%s is down: check its cable and bring its interface up, or choose another with --device", p)
}

func (p place) whyNoGID(index *uint8) error {
	var gids []string
	for _, gid := range p.port.GIDs {
		gids = append(gids, describeGID(gid))
	}
	has := cmp.Or(list(gids), "none")
	if index != nil {
		return fmt.Errorf("%s has no GID at index %d: leave out --gid-index, or choose from what it has: %s", p, *index, has)
	}
	return fmt.Errorf("%s has no RoCE v2 GID that leads to the peer: give its interface an IP address, "+
		"or choose with --gid-index from what it has: %s", p, has)
}

func describeGID(gid ibv.GID) string {
	return fmt.Sprintf("%d (%s, %s)", gid.Index, gid.Address, gid.Type)
}

// fitOf goes by address and type, because indexes differ from host to host.
func fitOf(gid ibv.GID, spec probe.Spec) fit {
	switch local := plain(spec.Local); {
	case gid.Type == ibv.InfiniBand && carriesIPoIB(gid, spec.Path.Interface):
		return fitsRoute
	case gid.Type == ibv.InfiniBand:
		return fitsInfiniBand
	case gid.Type != ibv.RoCEv2:
		return fitsNothing
	case gid.Address == local:
		return fitsRoute
	case gid.Address.Is6() && gid.Address.IsLinkLocalUnicast():
		return fitsNothing
	case gid.Address.Is4() == local.Is4():
		return fitsFamily
	}
	return fitsOtherIP
}

// carriesIPoIB relies on an IPoIB interface's hardware address ending in its port's GUID (RFC 4391).
func carriesIPoIB(gid ibv.GID, name string) bool {
	address := gid.Address.As16()
	hardware := strings.ReplaceAll(interfaceAttribute(name, "address"), ":", "")
	return strings.HasSuffix(hardware, hex.EncodeToString(address[8:]))
}

// plain writes an IP address as a GID holds it.
func plain(address netip.Addr) netip.Addr { return address.Unmap().WithZone("") }
