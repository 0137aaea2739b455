// Package session is the engine behind package rawlat.
package session

import (
	"github.com/rawlat/rawlat/internal/control"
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

// Key is control.Key.
type Key = control.Key
