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
type pluginFlags struct{}

// register adds the flags that make sense for a role.
func (*pluginFlags) register(*pflag.FlagSet, record.Role) {}

// layers lists every layer, in the order in which they are shown.
func (*pluginFlags) layers() []probe.Layer { return rawlat.SocketLayers() }
