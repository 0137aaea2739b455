package rawlat_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// goUDP is a layer that measures UDP as a Go program sees it, through package net.
type goUDP struct{}

func (goUDP) Name() record.Layer { return "go-udp" }

func (goUDP) Open(spec probe.Spec) (probe.Endpoint, error) {
	// A layer for use behind firewalls would pick its port from spec.Ports.
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(spec.Local, 0)))
	if err != nil {
		return nil, err
	}
	return &goEndpoint{UDPConn: conn, spec: spec}, nil
}

type goEndpoint struct {
	*net.UDPConn
	spec probe.Spec
	peer netip.AddrPort
}

func (e *goEndpoint) Address() []byte { return []byte(e.LocalAddr().String()) }

// Connect takes only the port from the peer's address, so that no third host can be named.
func (e *goEndpoint) Connect(_ context.Context, peer []byte) error {
	address, err := netip.ParseAddrPort(string(peer))
	e.peer = netip.AddrPortFrom(e.spec.Peer, address.Port())
	return err
}

func (e *goEndpoint) Traits() probe.Traits {
	return probe.Traits{MinSize: probe.HeaderSize, MaxSize: 1400, PacketSize: 1400, Answerer: record.ByProgram}
}

func (e *goEndpoint) Run(b *probe.Batch) error {
	if b.Due != nil || b.Pause > 0 {
		return errors.New("go-udp runs only back to back")
	}
	if b.Role == record.Prober {
		return e.probe(b)
	}
	return e.reflect(b)
}

func (e *goEndpoint) probe(b *probe.Batch) error {
	sent, received := b.Column(record.Request, record.UserSend), b.Column(record.Reply, record.UserRecv)
	message := make([]byte, b.Size)
	b.Ready()
	for i := 0; i < b.Count && !b.Stop.Load(); i++ {
		probe.PutHeader(message, e.spec.Token, b.First+uint32(i), probe.KindRequest)
		sent[i] = probe.Now()
		if _, err := e.WriteToUDPAddrPort(message, e.peer); err != nil {
			return err
		}
		// An exchange that never gets its user_recv stamp counts as lost.
		for deadline := time.Now().Add(b.Timeout); received[i] == record.Missing && !b.Stop.Load() && time.Now().Before(deadline); {
			row, err := e.receive(b, message, probe.KindReply)
			if err != nil {
				return err
			} else if row >= 0 {
				received[row] = probe.Now()
			}
			if row >= 0 && row < i {
				b.Late++
			}
		}
	}
	return nil
}

func (e *goEndpoint) reflect(b *probe.Batch) error {
	received, sent := b.Column(record.Request, record.UserRecv), b.Column(record.Reply, record.UserSend)
	message := make([]byte, b.Size)
	b.Ready()
	for row := -1; row < b.Count-1 && !b.Stop.Load(); {
		var err error
		if row, err = e.receive(b, message, probe.KindRequest); err != nil {
			return err
		} else if row < 0 {
			continue
		}
		received[row] = probe.Now()
		probe.PutHeader(message, e.spec.Token, b.First+uint32(row), probe.KindReply)
		sent[row] = probe.Now()
		if _, err := e.WriteToUDPAddrPort(message, e.peer); err != nil {
			return err
		}
	}
	return nil
}

// receive returns the row of the batch that the next message belongs to, or -1.
// It waits only briefly, so that its callers notice Stop.
func (e *goEndpoint) receive(b *probe.Batch, message []byte, kind probe.Kind) (int, error) {
	_ = e.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
	n, from, err := e.ReadFromUDPAddrPort(message)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return -1, nil
	}
	sequence, ok := probe.Sequence(message[:max(n, 0)], e.spec.Token, kind)
	if row := sequence - b.First; ok && from == e.peer && n == len(message) && row < uint32(b.Count) {
		return int(row), nil
	}
	return -1, err
}

// Add a layer. Both hosts are given it; rounds, pinning and the result come with Run.
func Example_layer() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	layers := []probe.Layer{goUDP{}}
	target := rawlat.Target{Address: listener.Addr().String(), Key: rawlat.NewKey()}
	go func() { _ = rawlat.Server{Key: target.Key, Layers: layers}.Serve(ctx, listener) }()

	answered := 0
	plan := rawlat.Plan{Layers: layers, Count: 100, Rounds: 4, Wait: record.Block, Stamps: record.SourceNone, Timeout: time.Second}
	err = rawlat.Run(ctx, target, plan, func(entry record.Entry) error {
		if entry.Round != nil {
			for _, stamp := range entry.Round.Batches[0].Columns.At(record.Prober, record.Reply, record.UserRecv) {
				if stamp != record.Missing {
					answered++
				}
			}
		}
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(answered, "exchanges were answered")
	// Output: 100 exchanges were answered
}
