package main

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/rawlat/probe"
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

// adjusted returns the layers with a coordinator's sharedSettings, on this host's own device.
func (f *pluginFlags) adjusted(settings json.RawMessage) ([]probe.Layer, error) {
	adjusted, own := *f, f.rdma.config
	var config verbs.Config
	if err := json.Unmarshal(settings, &config); err != nil {
		return nil, fmt.Errorf("the layer's settings cannot be read: %w", err)
	}
	config.Device, config.Port, config.GIDIndex = own.Device, own.Port, own.GIDIndex
	config.PKey = cmp.Or(own.PKey, config.PKey)
	adjusted.rdma.config = config
	return adjusted.layers(), config.Validate()
}
