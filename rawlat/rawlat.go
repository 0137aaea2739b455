// Package rawlat measures one exchange at several layers of a network path.
//
// One host calls Server.Serve and another calls [Run], which hands back raw
// stamps round by round. Package record writes those to a file, and package
// analysis splits them into network, stack and userspace.
//
// The timed loops must fit the stack of nosplit calls, so a program that imports
// this package does not link with optimisation off (-gcflags=all=-N).
package rawlat

import (
	"context"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/session/prober"
	"github.com/rawlat/rawlat/internal/session/server"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// DefaultPort is the TCP port of the control channel, which a Target without a port is expected on.
const DefaultPort = wire.DefaultPort

type (
	// Plan says what to measure. The zero Plan measures the socket layers at 64 bytes, for a few seconds each.
	Plan = prober.Plan
	// Target is what a prober measures against.
	Target = prober.Target
	// Server is the far end of a measurement, or a Linux box in the middle of one.
	Server = server.Server
	// Key is the secret that a prober and its servers share.
	Key = control.Key
)

// NewKey returns a random key.
func NewKey() Key { return control.NewKey() }

// ParseKey reads a key from 64 hexadecimal digits.
func ParseKey(text string) (Key, error) { return control.ParseKey(text) }

// SocketLayers returns the built-in layers: eth, udp, tcp and handshake.
func SocketLayers() []probe.Layer { return socket.Layers() }

// XDPLayer returns the layer afxdp. It attaches an XDP program, which may restart a port,
// so it runs only if both the Plan and the Server list it.
func XDPLayer() probe.Layer { return socket.AFXDP{} }

// PeerLayers returns the layers that measure only against a Target that is Foreign: icmp and stamp.
// Give a plan one of them, and a Pause or a rate that the far end's owner would not mind.
func PeerLayers() []probe.Layer { return socket.PeerLayers() }

// Run measures a plan against a target. It hands each entry of the result to handle: the header, every round,
// and the trailer.
//
// If the run ends early, because ctx ended, a peer died or handle returned an error, the last round holds what was
// measured up to then, the trailer says why, and Run returns that error. A layer that fails in mid-run is left out
// from then on, and its error is returned at the end.
func Run(ctx context.Context, target Target, plan Plan, handle func(record.Entry) error) error {
	return prober.Run(ctx, target, plan, prober.Options{}, handle)
}
