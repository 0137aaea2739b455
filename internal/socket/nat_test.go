package socket

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Behind NAT a reflector takes any port of its peer's address. It must still answer neither a
// neighbour at that address that lacks the token, nor another address that has it.
func TestBehindNATOnlyThePeerIsAnswered(t *testing.T) {
	const token probe.Token = 0x1234_5678_9abc
	peer := netip.MustParseAddr("127.0.0.1")
	for network, layer := range map[string]probe.Layer{"udp": UDP{}, "tcp": TCP{}} {
		open := func(role record.Role) probe.Endpoint {
			end, err := layer.Open(probe.Spec{
				Role: role, Local: peer, Peer: peer, Translated: true, Path: record.Path{Interface: "lo"},
				Token: token, MaxSize: 64, Wait: record.Block, Stamps: record.SourceSocket,
			})
			must(t, err)
			t.Cleanup(func() { _ = end.Close() })
			return end
		}
		prober, reflector := open(record.Prober), open(record.Reflector)
		server := netip.AddrPortFrom(peer, binary.BigEndian.Uint16(reflector.Address())).String()
		var strangers []net.Conn
		call := func(from string, knock probe.Token) {
			dialer := net.Dialer{Timeout: 100 * time.Millisecond, LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
			if network == "udp" {
				dialer.LocalAddr = &net.UDPAddr{IP: net.ParseIP(from)}
			}
			conn, err := dialer.Dial(network, server)
			if err != nil {
				return // the listener's filter has dropped the SYN
			}
			t.Cleanup(func() { _ = conn.Close() })
			strangers = append(strangers, conn)
			if knock != 0 {
				_, _ = conn.Write(messageOf(probe.HeaderSize, knock, kindKnock))
			}
		}
		call("127.0.0.1", 0)
		call("127.0.0.1", token+1)
		call("127.0.0.2", token)
		// NAT has changed the port, so the one that the prober names is wrong.
		must(t, errors.Join(prober.Connect(t.Context(), reflector.Address()), reflector.Connect(t.Context(), PortAddress(9))))

		stop := reflecting(t, reflector, batchOf(record.Reflector, 3))
		for _, stranger := range strangers {
			_, _ = stranger.Write(messageOf(64, token, probe.KindRequest))
		}
		batch := batchOf(record.Prober, 3)
		batch.Patience = 10 * time.Second
		must(t, prober.Run(batch))
		stop()
		if received := batch.Columns.At(record.Prober, record.Reply, record.UserRecv); received[2] == record.Missing ||
			batch.Duplicates > 0 {
			t.Errorf("%s: the prober received %v, and %d duplicates", network, received, batch.Duplicates)
		}
		for _, stranger := range strangers {
			wait, turnedAway := 10*time.Millisecond, network == "tcp" && stranger == strangers[1]
			if turnedAway {
				wait = time.Minute // its connection must end, so this only bounds a hang
			}
			_ = stranger.SetReadDeadline(time.Now().Add(wait))
			n, err := stranger.Read(make([]byte, 64))
			if n > 0 || turnedAway && errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s: a stranger at %s read %d bytes: %v", network, stranger.LocalAddr(), n, err)
			}
		}
	}
}

func messageOf(size record.Size, token probe.Token, kind probe.Kind) []byte {
	message := make([]byte, size)
	probe.PutHeader(message, token, 0, kind)
	return message
}
