package ebpf

import (
	"encoding/binary"
	"slices"
	"testing"

	cilium "github.com/cilium/ebpf"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// wrapper puts one header before a payload.
type wrapper func(payload []byte) []byte

func header(bytes ...byte) wrapper {
	return func(payload []byte) []byte { return slices.Concat(bytes, payload) }
}

func ethernet(types ...byte) wrapper { return header(append(make([]byte, 12), types...)...) }

func udpOverIPv4(payload []byte) []byte {
	headers := make([]byte, 20+8)
	headers[0], headers[9] = 0x45, 17
	binary.BigEndian.PutUint16(headers[2:], uint16(len(headers)+len(payload)))
	return append(headers, payload...)
}

func udpOverIPv6(payload []byte) []byte {
	headers := make([]byte, 40+8)
	headers[0], headers[6] = 0x60, 17
	binary.BigEndian.PutUint16(headers[4:], uint16(8+len(payload)))
	return append(headers, payload...)
}

// The kernel that runs the tests may lack a tunnel or its options, so these packets are given to the program itself.
func TestProbesAreFoundInTunnels(t *testing.T) {
	attached, _ := hookedLoopback(t)
	program, err := attached.(*hooks).object.Program("rawlat_out")
	rig.Must(t, err)
	ip4, ip6, tagged := ethernet(0x08, 0), ethernet(0x86, 0xdd), ethernet(0x81, 0, 0, 5, 0x08, 0)
	vxlan, withPolicy := header(0x08, 0, 0, 0, 0, 0, 1, 0), header(0x88, 0, 0x65, 0x58, 0, 0, 1, 0)
	geneve := func(words int, protocol ...byte) wrapper {
		return header(slices.Concat([]byte{byte(words), 0}, protocol, make([]byte, 4+4*words))...)
	}
	for name, test := range map[string]struct {
		inside []wrapper // the outermost first, behind the UDP header of an IPv4 packet
		found  bool
	}{
		"no tunnel":                {nil, true},
		"VXLAN":                    {[]wrapper{vxlan, ip4, udpOverIPv4}, true},
		"VXLAN with a policy":      {[]wrapper{withPolicy, ip6, udpOverIPv6}, true},
		"VXLAN with a VLAN":        {[]wrapper{vxlan, tagged, udpOverIPv4}, true},
		"raw Ethernet in VXLAN":    {[]wrapper{vxlan, ethernet(0x88, 0xb5)}, true},
		"Geneve":                   {[]wrapper{geneve(0, 0x65, 0x58), ip4, udpOverIPv4}, true},
		"Geneve with VXLAN's flag": {[]wrapper{geneve(8, 0x65, 0x58), ip4, udpOverIPv4}, true},
		"Geneve with every option": {[]wrapper{geneve(63, 0x65, 0x58), ip6, udpOverIPv6}, true},
		"Geneve without Ethernet":  {[]wrapper{geneve(2, 0x08, 0), udpOverIPv4}, true},
		"VXLAN in Geneve":          {[]wrapper{geneve(2, 0x65, 0x58), ip6, udpOverIPv6, vxlan, ip4, udpOverIPv4}, true},
		"another protocol":         {[]wrapper{header(0x04, 0, 0, 0, 0, 0, 1, 0), ip4, udpOverIPv4}, false},
		"ARP in VXLAN":             {[]wrapper{vxlan, ethernet(0x08, 0x06), udpOverIPv4}, false},
	} {
		const token = 0x5151_5151_5151
		w, err := attached.Watch(probe.Flow{Match: probe.MatchDatagram, Token: token, First: 10, Count: 3})
		rig.Must(t, err)
		packet := make([]byte, probe.HeaderSize)
		probe.PutHeader(packet, token, 11, probe.KindRequest)
		for _, wrap := range slices.Backward(append([]wrapper{ip4, udpOverIPv4}, test.inside...)) {
			packet = wrap(packet)
		}
		_, err = program.Run(&cilium.RunOptions{Data: packet})
		rig.Must(t, err)
		seen, err := w.Collect()
		rig.Must(t, err)
		stamps := seen.Columns.At(record.Prober, record.Request, record.QueueOut)
		if (stamps[1] != record.Missing) != test.found || stamps[0] != record.Missing || stamps[2] != record.Missing {
			t.Errorf("%s: the stamps are %v", name, stamps)
		}
	}
}
