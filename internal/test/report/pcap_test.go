package reporttest

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
)

// tshark may take a random token or port for some other protocol, such as RTCP, and then finds that malformed.
var ownProtocols = regexp.MustCompile(`^eth(:(ethertype|ip|ipv6|udp|tcp|infiniband|data))*$`)

func TestTsharkReadsEveryLayerOfACapture(t *testing.T) {
	for name, ipv6 := range map[string]bool{"IPv4": false, "IPv6": true} {
		t.Run(name, func(t *testing.T) {
			n := rig.New(t, netlab.Switched, ipv6)
			n.Serve(n.Reflector)
			run := n.Run("--layers eth,udp,tcp,handshake,roce-emu --sizes 100 --wait block --rounds 2 --count 20 --pcap run.pcapng").Expect(0, "packets to run.pcapng")
			for _, s := range run.Summary().Series {
				if s.Sent != 20 {
					t.Errorf("%s has %d exchanges: the captured ones must not be among the timed", s.Name, s.Sent)
				}
			}
			tshark := rig.Command(t, "tshark -n -r", filepath.Join(run.Dir, "run.pcapng"),
				"-T fields -E occurrence=f -e eth.src -e eth.type -e udp.length -e infiniband.bth.opcode -e tcp.len -e tcp.flags.syn -e _ws.malformed -e frame.protocols")
			senders := map[string]map[string]bool{"eth": {}, "udp": {}, "tcp": {}, "handshake": {}, "roce-emu": {}}
			for line := range strings.Lines(rig.Start(t, nil, tshark).Expect(0).Out()) {
				f := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
				switch sender, etherType, udpLength, opcode, tcpLength, syn, malformed := f[0], f[1], f[2], f[3], f[4], f[5], f[6]; {
				case malformed != "" && ownProtocols.MatchString(f[7]):
					t.Errorf("a malformed packet: %q", f)
				case etherType == "0x88b5":
					senders["eth"][sender] = true
				case opcode != "":
					senders["roce-emu"][sender] = true
				case udpLength == "108":
					senders["udp"][sender] = true
				case tcpLength == "100":
					senders["tcp"][sender] = true
				case syn == "1" || syn == "True":
					senders["handshake"][sender] = true
				case tcpLength != "0":
					t.Errorf("a packet that is no probe: %q", f)
				}
			}
			for layer, both := range senders {
				if len(both) != 2 {
					t.Errorf("%s was captured from %v, not from both hosts", layer, both)
				}
			}
		})
	}
}
