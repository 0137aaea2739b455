package mesh

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/session/wire"
)

const maxReport = 1 << 20

// Member is a node as the user or the launcher gave it.
type Member struct {
	Name    string
	Address string // HOST:PORT of its server
	Absent  error  // why it has no server
	// Far is the server's process, if this one has started it.
	Far *process.Far
}

// node is an agent as its coordinator sees it.
type node struct {
	name    string
	far     *process.Far // as in Member
	conn    *control.Conn
	welcome agent.Welcome
	address netip.AddrPort // at which its peers call it

	rails map[string]rail.Port // its port on each rail

	reports chan agent.Report // Ready and Outcome
	pongs   chan agent.Report
	// alive ends, with the reason, when the node becomes a gap.
	alive    context.Context
	lose     context.CancelCauseFunc
	gapSaved bool // the result has its gap
}

// enlist connects to a member's agent. If that fails, it returns a node that is lost already.
func (c *coordinator) enlist(ctx context.Context, key control.Key, m Member) *node {
	n := &node{name: m.Name, far: m.Far, reports: make(chan agent.Report, 2), pongs: make(chan agent.Report, 1)}
	n.alive, n.lose = context.WithCancelCause(context.Background())
	err := m.Absent
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, max(c.Deadline, control.HandshakeLimit))
		defer cancel()
		err = n.greet(ctx, key, m.Address, c.Config)
	}
	if err != nil {
		n.lose(notice.Errorf(notice.NodeAbsent, "%w", err))
		return n
	}
	go n.listen()
	return n
}

func (n *node) greet(ctx context.Context, key control.Key, address string, config Config) error {
	network := config.Network
	conn, err := control.Dial(ctx, address, key, 0) // ctx has the limit
	if err != nil {
		return err
	}
	n.conn = conn
	context.AfterFunc(n.alive, func() { _ = conn.Close() })
	defer context.AfterFunc(ctx, func() { n.lose(notice.Errorf(notice.NodeSilent, "it did not answer in time")) })()
	request := agent.Enlist{Release: wire.OwnRelease(), Name: host.Identify().Name, Network: network}
	request.Ports, _ = config.rdmaLayer()
	if err := control.Send(n.conn, map[string]agent.Enlist{"enlist": request}); err != nil {
		return err
	}
	answer, err := n.receive()
	if err != nil {
		return err
	}
	if answer.Welcome == nil || !answer.Welcome.Host.Path.Address.IsValid() {
		return errors.New("it did not describe itself")
	}
	n.welcome = *answer.Welcome
	n.welcome.Ports = n.welcome.Ports[:min(len(n.welcome.Ports), rail.MaxPorts)]
	reachedAt := conn.Remote()
	if network != "" {
		reachedAt = n.welcome.Host.Path.Address
	}
	n.address = netip.AddrPortFrom(reachedAt, conn.RemoteAddr().(*net.TCPAddr).AddrPort().Port())
	return nil
}

func (n *node) receive() (agent.Report, error) {
	report, err := control.Receive[agent.Report](n.conn, maxReport)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		err = n.whyEnded()
	case err == nil && report.Error != "":
		err = errors.New(clip(report.Error))
	}
	return report, err
}

var errEnded = notice.Errorf(notice.NodeEnded, "its rawlat ended")

// whyEnded returns the cause of a connection that has been closed from the other side.
func (n *node) whyEnded() error {
	if n.far != nil && !n.lost() {
		if died := process.Died(n.far); died != nil {
			return notice.Errorf(notice.NodeEnded, "%w", died)
		}
	}
	return errEnded
}

// listen sorts the agent's reports into n's channels. Those have room for all that an agent may send unread.
func (n *node) listen() {
	for !n.lost() {
		report, err := n.receive()
		if err != nil {
			n.lose(err)
			return
		}
		inbox := n.reports
		if report.Pong {
			inbox = n.pongs
		}
		select {
		case inbox <- report:
		default:
			n.lose(errors.New("it sent reports that were not asked for"))
		}
	}
}

func (n *node) lost() bool { return n.alive.Err() != nil }

func (n *node) order(order agent.Order) {
	if n.lost() {
		return
	}
	if err := control.Send(n.conn, order); err != nil {
		n.lose(n.whyEnded())
	}
}

// ask sends a ping or a drop, and gives the node up if no pong comes within the deadline.
func (n *node) ask(ctx context.Context, order agent.Order, deadline time.Duration) {
	n.order(order)
	select {
	case <-n.pongs:
	case <-time.After(deadline):
		n.lose(notice.Errorf(notice.NodeSilent, "it has not answered for %v: it is stopped, hung or cut off", deadline))
	case <-n.alive.Done():
	case <-ctx.Done():
	}
}
