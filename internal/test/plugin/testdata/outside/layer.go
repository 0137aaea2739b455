package main

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// sealed is UDP whose messages take 50 us to open after they have been read.
type sealed struct{}

const openingTime = 50 * time.Microsecond

func (sealed) Name() record.Layer { return "sealed" }

func (sealed) Open(spec probe.Spec) (probe.Endpoint, error) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(spec.Local, 0)))
	return &endpoint{UDPConn: conn, spec: spec}, err
}

type endpoint struct {
	*net.UDPConn
	spec probe.Spec
	peer netip.AddrPort
}

func (e *endpoint) Address() []byte { return []byte(e.LocalAddr().String()) }

func (e *endpoint) Connect(_ context.Context, peer []byte) error {
	address, err := netip.ParseAddrPort(string(peer))
	e.peer = netip.AddrPortFrom(e.spec.Peer, address.Port())
	return err
}

func (e *endpoint) Traits() probe.Traits {
	return probe.Traits{
		MinSize: probe.HeaderSize, MaxSize: 1400, PacketSize: 1400, Answerer: record.ByProgram,
		Title: "sealed UDP", Transport: record.OverUDP, Headers: 28,
		Points: []probe.Point{{Name: "read", After: record.SocketIn, Segment: "opening", Component: record.Userspace}},
	}
}

func (e *endpoint) Flow(b *probe.Batch) probe.Flow {
	return probe.Flow{Match: "tapped", Token: e.spec.Token, First: b.First, Count: b.Count}
}

// Run loses nothing on loopback, so it waits for every message.
func (e *endpoint) Run(b *probe.Batch) error {
	out, in := directions(b.Role)
	sent, read, received := b.Column(out, record.UserSend), b.Column(in, "read"), b.Column(in, record.UserRecv)
	message := make([]byte, b.Size)
	send := func(i int) error {
		sent[i] = probe.Now()
		passTap(b.Role, i)
		_, err := e.WriteToUDPAddrPort(message, e.peer)
		return err
	}
	receive := func(i int) error {
		_ = e.SetReadDeadline(time.Now().Add(b.Patience))
		_, err := e.Read(message)
		read[i] = probe.Now()
		spin(openingTime)
		received[i] = probe.Now()
		return err
	}
	steps := []func(int) error{send, receive}
	if b.Role == record.Reflector {
		steps = []func(int) error{receive, send}
	}
	b.Ready()
	for i := range b.Count {
		for _, step := range steps {
			if err := step(i); err != nil {
				return err
			}
		}
	}
	return nil
}

func directions(role record.Role) (out, in record.Direction) {
	if role == record.Prober {
		return record.Request, record.Reply
	}
	return record.Reply, record.Request
}

func spin(d time.Duration) {
	for end := probe.Now() + record.Stamp(d); probe.Now() < end; {
	}
}
