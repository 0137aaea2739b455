package ebpf

import (
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// hookedLoopback returns a prober's hooks on a new host's loopback, and a way to send a request over it.
func hookedLoopback(t *testing.T) (attached probe.Hooks, request func(probe.Token, uint32)) {
	t.Helper()
	testenv.Root(t)
	host, err := netlab.NewHost()
	rig.Must(t, err)
	var conn *net.UDPConn
	rig.Must(t, host.Do(func() (err error) {
		if conn, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}); err != nil {
			return err
		}
		attached, err = Stamper{}.Attach(probe.Site{Role: record.Prober, Interfaces: []string{"lo"}})
		return err
	}))
	t.Cleanup(func() { rig.Must(t, errors.Join(host.Do(attached.Close), conn.Close(), host.Close())) })
	return attached, func(token probe.Token, sequence uint32) {
		message := make([]byte, probe.HeaderSize)
		probe.PutHeader(message, token, sequence, probe.KindRequest)
		_, err := conn.WriteTo(message, conn.LocalAddr())
		rig.Must(t, err)
	}
}

func TestFlowsThatWantOneShortcutKeepTheirOwnStamps(t *testing.T) {
	attached, request := hookedLoopback(t)
	start := func(token probe.Token, first uint32, wantShortcut bool) probe.Watch {
		t.Helper()
		w, err := attached.Watch(probe.Flow{Match: probe.MatchDatagram, Token: token, First: first, Count: 3})
		rig.Must(t, err)
		if has := w.(*watch).shortcut != nil; has != wantShortcut {
			t.Fatalf("flow %#x has a shortcut: %v", token, has)
		}
		return w
	}
	finish := func(w probe.Watch, want ...bool) {
		t.Helper()
		stamps, err := w.Collect()
		rig.Must(t, err)
		var stamped []bool
		for _, stamp := range stamps.Columns.At(record.Prober, record.Request, record.QueueOut) {
			stamped = append(stamped, stamp != record.Missing)
		}
		if !slices.Equal(stamped, want) {
			t.Errorf("requests stamped: %v, want %v", stamped, want)
		}
	}
	const holder, rival, heir probe.Token = 1<<32 | 7, 2<<32 | 7, 3<<32 | 7

	held, hashed := start(holder, 10, true), start(rival, 10, false)
	request(holder, 9)
	request(holder, 11)
	request(holder, 13)
	request(rival, 12)
	request(heir, 10)
	finish(held, false, true, false)

	inherited := start(heir, 10, true)
	request(holder, 11)
	request(rival, 10)
	request(heir, 12)
	finish(hashed, true, false, true)
	finish(inherited, false, false, true)
}
