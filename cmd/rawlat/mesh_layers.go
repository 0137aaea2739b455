package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
	"github.com/rawlat/rawlat/verbs"
)

// sharedSettings is what a mesh's coordinator chooses of the layers' settings.
func (f *pluginFlags) sharedSettings() (json.RawMessage, error) { return json.Marshal(f.rdma.config) }

// hostSettings returns the flags that were given and describe one host, as serve takes them.
func hostSettings(cmd *cobra.Command) (args []string) {
	for _, name := range []string{"device", "device-port", "gid-index"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			args = append(args, "--"+name, flag.Value.String())
		}
	}
	return args
}

// servedLayers is layers for a server, which may be asked to probe with a coordinator's settings.
func (f *pluginFlags) servedLayers() []probe.Layer {
	layers := f.layers()
	for i, layer := range layers {
		if name := layer.Name(); name == record.Verbs || name == record.RoCEEmu {
			layers[i] = adjustable{layer, *f, i}
		}
	}
	return layers
}

// adjustable implements agent.Adjustable.
type adjustable struct {
	probe.Layer
	own   pluginFlags
	index int // among own's layers
}

func (a adjustable) Adjust(settings json.RawMessage) (probe.Layer, error) {
	var config verbs.Config
	if err := json.Unmarshal(settings, &config); err != nil {
		return nil, fmt.Errorf("the layer's settings cannot be read: %w", err)
	}
	own := &a.own.rdma.config
	config.Device, config.Port, config.GIDIndex = own.Device, own.Port, own.GIDIndex
	*own = config
	return a.own.layers()[a.index], config.Validate()
}
