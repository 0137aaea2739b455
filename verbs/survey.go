package verbs

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// ports lists those of this host that the Config allows.
func (l *layer) ports(local netip.Addr, iface string) (ports []rail.Port, err error) {
	if err := l.config.Validate(); err != nil {
		return nil, err
	}
	places, closeAll, err := l.config.survey(probe.Spec{Local: local, Path: record.Path{Interface: iface}})
	if err != nil {
		return nil, err
	}
	defer closeAll(nil)
	for _, p := range places[:min(len(places), rail.MaxPorts)] {
		port := p.describe()
		port.Named = l.config.Device != "" // a port number or a GID index alone fits every device
		if port.Usable() {
			if port.Keys, err = p.offerKeys(rail.Key(l.config.PKey), iface); err != nil {
				port.Fault = err.Error()
			}
		}
		ports = append(ports, port)
	}
	return ports, nil
}

func (p place) describe() rail.Port {
	port := rail.Port{
		Device: p.device.Name, Number: p.port.Number, Kind: p.kind(), Rate: p.rate(), Bus: p.device.Bus(),
		CPUs: p.nearCPUs(), Bridge: p.bridge,
	}
	if p.fault != nil {
		port.Fault = p.fault.Error()
		return port
	}
	port.GID, port.OnRoute = p.gid.Address, p.fit == fitsRoute
	switch port.Kind {
	case rail.InfiniBand:
		port.LID, port.Manager, port.SharesLID = p.port.LID, p.port.Manager, p.port.NeedsGRH
		port.Subnet, _ = port.GID.Prefix(64)
	case rail.RoCE:
		port.Subnet = p.ipSubnet()
	}
	return port
}

func (p place) ipSubnet() netip.Prefix {
	link, err := net.InterfaceByIndex(p.gid.Interface)
	if err != nil {
		return netip.Prefix{}
	}
	addresses, _ := link.Addrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr() == p.gid.Address {
			return prefix.Masked()
		}
	}
	return netip.Prefix{}
}

// offerKeys lists the partitions that a port may use: that of the route's IPoIB
// interface, then those with full membership, then the rest.
func (p place) offerKeys(wanted rail.Key, iface string) (keys []rail.Key, err error) {
	if wanted != 0 {
		key, _, err := p.partition(wanted)
		return []rail.Key{key}, err
	}
	var routed rail.Key
	if p.fit == fitsRoute && !p.port.Ethernet {
		routed = keyOfIPoIB(iface)
	}
	keys = slices.DeleteFunc(p.keys(false), func(key rail.Key) bool { return key.Partition() == 0 })
	if routed != 0 && !slices.ContainsFunc(keys, routed.Reaches) {
		if key, _, err := p.partition(routed); err == nil {
			keys = append(keys, key)
		}
	}
	rank := func(key rail.Key) (rank int) {
		if key.Partition() != routed.Partition() {
			rank += 2
		}
		if !key.Full() {
			rank++
		}
		return rank
	}
	slices.SortStableFunc(keys, func(a, b rail.Key) int { return cmp.Compare(rank(a), rank(b)) })
	return keys, nil
}
