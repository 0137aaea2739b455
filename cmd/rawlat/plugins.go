package main

import (
	"github.com/spf13/pflag"

	"github.com/rawlat/rawlat/ebpf"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// stamper is the source of kernel stamps.
var stamper probe.Stamper = ebpf.Stamper{}

// pluginFlags is the settings of the layers, for every command that opens some.
type pluginFlags struct {
	rdma rdmaFlags
	// inLab adds roce-emu to the layers that run unasked. Elsewhere it would need a port of its own in the firewall.
	inLab bool
}

// register adds the flags that make sense for a role.
func (f *pluginFlags) register(flags *pflag.FlagSet, role record.Role) { f.rdma.register(flags, role) }

// layers lists every layer, in the order in which they are shown.
func (f *pluginFlags) layers() []probe.Layer {
	return append(rawlat.SocketLayers(), f.rdma.layers()...)
}

// withXDP adds afxdp, for the commands that can run it. Merely opening it may restart a port.
func (f *pluginFlags) withXDP() []probe.Layer {
	return append(f.layers(), rawlat.XDPLayer())
}

// onlyByName reports whether a layer is left out unless --layers names it.
func (f *pluginFlags) onlyByName(layer probe.Layer) bool {
	return layer.Name() == record.AFXDP || layer.Name() == record.RoCEEmu && !f.inLab
}
