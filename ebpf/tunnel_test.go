package ebpf

import (
	"encoding/binary"
	"errors"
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

func ipv4(protocol byte) wrapper {
	return func(payload []byte) []byte {
		header := make([]byte, 20)
		header[0], header[9] = 0x45, protocol
		binary.BigEndian.PutUint16(header[2:], uint16(len(header)+len(payload)))
		return append(header, payload...)
	}
}

func udpOverIPv4(payload []byte) []byte { return ipv4(17)(append(make([]byte, 8), payload...)) }

func udpOverIPv6(payload []byte) []byte {
	headers := make([]byte, 40+8)
	headers[0], headers[6] = 0x60, 17
	binary.BigEndian.PutUint16(headers[4:], uint16(8+len(payload)))
	return append(headers, payload...)
}

// A program that fails to load is done without, so a verifier's objection would pass for a missing hook.
func TestTheVerifierAcceptsEveryProgram(t *testing.T) {
	attached, _ := hookedLoopback(t)
	spec, err := loadStamp()
	rig.Must(t, err)
	for name, program := range spec.Programs {
		_, err := attached.(*hooks).object.Program(name)
		refusal, ok := errors.AsType[*cilium.VerifierError](err)
		if ok && program.AttachType != cilium.AttachTraceFEntry {
			t.Errorf("%s: %v\n%-25v", name, err, refusal)
		}
	}
}

// The kernel that runs the tests may lack a tunnel or its options, so these packets are given to the program itself.
func TestProbesAreFoundInTunnels(t *testing.T) {
	attached, _ := hookedLoopback(t)
	program, err := attached.(*hooks).object.Program("rawlat_out")
	rig.Must(t, err)
	wantFound := func(name string, found bool, headers ...wrapper) {
		const token = 0x5151_5151_5151
		w, err := attached.Watch(probe.Flow{Match: probe.MatchDatagram, Token: token, First: 10, Count: 3})
		rig.Must(t, err)
		packet := make([]byte, probe.HeaderSize)
		probe.PutHeader(packet, token, 11, probe.KindRequest)
		for _, wrap := range slices.Backward(headers) {
			packet = wrap(packet)
		}
		_, err = program.Run(&cilium.RunOptions{Data: packet})
		rig.Must(t, err)
		seen, err := w.Collect()
		rig.Must(t, err)
		stamps := seen.Columns.At(record.Prober, record.Request, record.QueueOut)
		if (stamps[1] != record.Missing) != found || stamps[0] != record.Missing || stamps[2] != record.Missing {
			t.Errorf("%s: the stamps are %v", name, stamps)
		}
	}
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
		wantFound(name, test.found, append([]wrapper{ip4, udpOverIPv4}, test.inside...)...)
	}
	const ipip, sit, gre = 4, 41, 47
	wantFound("IP in IP", true, ip4, ipv4(ipip), udpOverIPv4)
	wantFound("IPv6 in IP", true, ip4, ipv4(sit), udpOverIPv6)
	wantFound("GRE", true, ip4, ipv4(gre), header(0, 0, 0x08, 0), udpOverIPv4)
	wantFound("Ethernet in GRE with every option", true,
		ip4, ipv4(gre), header(append([]byte{0xb0, 0, 0x65, 0x58}, make([]byte, 12)...)...), ip6, udpOverIPv6)
	wantFound("VXLAN in IP", true, ip4, ipv4(ipip), udpOverIPv4, vxlan, ip4, udpOverIPv4)
	wantFound("PPP in GRE", false, ip4, ipv4(gre), header(0, 0, 0x88, 0x0b), udpOverIPv4)
}
