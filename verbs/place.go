package verbs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/rawlat/probe"
)

// place is where a flow leaves this host: a device, one of its ports, and one of that port's GIDs.
type place struct {
	device *ibv.Device
	port   ibv.Port
	gid    ibv.GID
	fit    fit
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

// choose opens the device that best fits the route to the peer, among those that the Config allows.
func (c Config) choose(spec probe.Spec) (place, error) {
	library, err := c.load()
	if err != nil && len(host.RDMAPorts()) == 0 {
		return place{}, fmt.Errorf("no RDMA device, and %w", err)
	} else if err != nil {
		return place{}, err
	}
	names := library.Devices()
	switch {
	case len(names) == 0:
		return place{}, whyNoDevice()
	case c.Device != "" && !slices.Contains(names, c.Device):
		return place{}, fmt.Errorf("there is no RDMA device %q: give --device one of %s", c.Device, list(names))
	case c.Device != "":
		names = []string{c.Device}
	}
	slices.Sort(names)
	var places []place
	var faults []error
	var devices []*ibv.Device
	for _, name := range names {
		device, err := library.Open(name)
		if err != nil {
			faults = append(faults, fmt.Errorf("%w: check that this user may open /dev/infiniband/uverbs*", explainLimit(err)))
			continue
		}
		found, why := c.placesOf(device, spec)
		devices, places, faults = append(devices, device), append(places, found...), append(faults, why...)
		if slices.ContainsFunc(found, func(p place) bool { return p.fit == fitsRoute }) {
			break // opening an adapter is slow, and a host may have a dozen
		}
	}
	var best place
	if len(places) > 0 {
		best = slices.MaxFunc(places, func(a, b place) int { return cmp.Compare(a.fit, b.fit) })
	}
	for _, device := range devices {
		if device != best.device {
			_ = device.Close() // nothing was made on it
		}
	}
	if best.device == nil {
		return place{}, faults[0]
	}
	return best, nil
}

func whyNoDevice() error {
	if known := host.RDMAPorts(); len(known) > 0 {
		return fmt.Errorf("libibverbs finds no InfiniBand or RoCE device, though the kernel has %s: install ibverbs-providers, "+
			"load ib_uverbs, and pass /dev/infiniband into a container (iWARP is not supported)", known[0].Device)
	}
	return errors.New("no RDMA device: load the adapter's driver, or try 'make lab-vm'")
}

// placesOf lists a device's usable places. If there is none, it says why.
func (c Config) placesOf(device *ibv.Device, spec probe.Spec) (places []place, faults []error) {
	for _, port := range device.Ports {
		if c.Port != 0 && port.Number != c.Port {
			continue
		}
		p, before := place{device: device, port: port}, len(places)
		if port.State != ibv.PortActive {
			faults = append(faults, p.whyDown())
			continue
		}
		for _, p.gid = range port.GIDs {
			p.fit = fitOf(p.gid, spec)
			if c.GIDIndex != nil && p.gid.Index == int(*c.GIDIndex) || c.GIDIndex == nil && p.fit > fitsNothing {
				places = append(places, p)
			}
		}
		if len(places) == before {
			faults = append(faults, p.whyNoGID(c.GIDIndex))
		}
	}
	return places, append(faults, fmt.Errorf("%s has no port %d: give --device-port a number from 1 to %d", device.Name, c.Port, len(device.Ports)))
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
	return fmt.Errorf("%s has no RoCE v2 GID that leads to the peer: give its interface an IP address, or choose with --gid-index from what it has: %s", p, has)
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
	link, err := net.InterfaceByName(name)
	address := gid.Address.As16()
	return err == nil && bytes.HasSuffix(link.HardwareAddr, address[8:])
}

// plain writes an IP address as a GID holds it.
func plain(address netip.Addr) netip.Addr { return address.Unmap().WithZone("") }
