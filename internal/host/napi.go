package host

import (
	"encoding/binary"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// napi is the settings of one of a device's polling contexts.
type napi struct {
	known                 bool
	deferrals, flushNanos uint64
	threaded              bool
}

// defers reports whether interrupts stay off until a timer ends. Either setting alone leaves them on.
func (n napi) defers() bool { return n.deferrals > 0 && n.flushNanos > 0 }

// pollingOf returns the settings of a device's contexts, or one that is not known.
func pollingOf(link netlink.Link) []napi {
	if napis := napisOf(link); len(napis) > 0 && napis[0].known {
		return napis
	}
	var n napi
	inSysfs(link, func(dir files) { n = dir.napi() })
	return []napi{n}
}

// napi reads the settings in a device's folder of sysfs.
func (f files) napi() napi {
	number := func(name string) uint64 {
		value, _ := strconv.ParseUint(f.text(name), 10, 64)
		return value
	}
	return napi{
		known: true, deferrals: number("napi_defer_hard_irqs"), flushNanos: number("gro_flush_timeout"),
		threaded: number("threaded") != 0,
	}
}

// These are from linux/netdev.h.
const (
	netdevGetNAPI = 11

	napiInterface    = 1
	napiThread       = 4
	napiDeferrals    = 5
	napiFlushTimeout = 6
)

// napisOf asks the kernel for a device's contexts, which needs Linux 6.8, and 6.13 for their settings.
// Unlike sysfs it answers for the caller's namespace, and shows what was set for one context alone.
func napisOf(link netlink.Link) (napis []napi) {
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return nil
	}
	request := nl.NewNetlinkRequest(int(family.ID), unix.NLM_F_DUMP)
	request.AddData(&nl.Genlmsg{Command: netdevGetNAPI, Version: 1})
	request.AddData(nl.NewRtAttr(napiInterface, nl.Uint32Attr(uint32(link.Attrs().Index))))
	messages, _ := request.Execute(unix.NETLINK_GENERIC, 0)
	for _, message := range messages {
		attributes, _ := nl.ParseRouteAttr(message[nl.SizeofGenlmsg:])
		var n napi
		for _, attribute := range attributes {
			switch attribute.Attr.Type {
			case napiThread:
				n.threaded = true
			case napiDeferrals:
				n.known, n.deferrals = true, unsigned(attribute.Value)
			case napiFlushTimeout:
				n.flushNanos = unsigned(attribute.Value)
			}
		}
		napis = append(napis, n)
	}
	return napis
}

// unsigned reads an attribute of four or eight bytes. rawlat runs only on little-endian machines.
func unsigned(value []byte) uint64 {
	var wide [8]byte
	copy(wide[:], value)
	return binary.LittleEndian.Uint64(wide[:])
}
