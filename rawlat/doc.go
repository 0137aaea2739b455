// Package rawlat measures one exchange at several layers of a network path.
//
// One host calls [Server.Serve] and another calls [Run], which hands back raw
// stamps round by round. Package record writes those to a file, and package
// analysis splits them into network, stack and userspace.
//
// The timed loops must fit the stack of nosplit calls, so a program that imports
// this package does not link with optimisation off (-gcflags=all=-N).
package rawlat

import (
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/rawlat/probe"
)

// DefaultPort is the TCP port of the control channel.
const DefaultPort = 18700

// defaultPorts is where reflectors listen for probes.
var defaultPorts = probe.Ports{First: DefaultPort + 1, Last: DefaultPort + 99}

// SocketLayers returns the built-in layers: eth, udp, tcp and handshake.
func SocketLayers() []probe.Layer {
	return []probe.Layer{socket.Eth{}, socket.UDP{}, socket.TCP{}, socket.Handshake{}}
}
