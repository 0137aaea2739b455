package main

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// peerLayers gives the layer for each value of --peer.
var peerLayers = map[string]record.Layer{"tcp": record.Handshake, "icmp": record.ICMP, "stamp": record.STAMP}

// foreignPause keeps somebody else's server to twenty probes a second.
const foreignPause = 50 * time.Millisecond

// planPeer returns the plan for a far end that runs no rawlat, or a usageError.
func (f *runFlags) planPeer(cmd *cobra.Command, address string) (rawlat.Plan, error) {
	layer := peerLayers[f.peer]
	_, _, noPort := net.SplitHostPort(address)
	var err error
	switch {
	case layer == record.Handshake && noPort != nil:
		err = errors.New("--peer needs the server's port: write HOST:PORT")
	case layer == record.ICMP && noPort == nil:
		err = errors.New("an echo has no port: write the host alone")
	case layer == record.Handshake && slices.ContainsFunc(f.layers, func(l record.Layer) bool { return l != layer }):
		err = errors.New("--peer times only handshakes: leave out --layers")
	case layer != record.Handshake && f.layers != nil:
		err = fmt.Errorf("--peer %s has a layer of its own: leave out --layers", f.peer)
	}
	if err != nil {
		return rawlat.Plan{}, usageError{err}
	}
	if !cmd.Flags().Changed("pause") && f.Rates == nil {
		f.Pause = foreignPause
	}
	// Some reflectors take no padding.
	if layer == record.STAMP && f.Sizes == nil {
		f.Sizes = []record.Size{socket.StampSize}
	}
	f.layers = []record.Layer{record.Handshake}
	plan, err := f.plan()
	if layer != record.Handshake {
		plan.Layers = slices.DeleteFunc(rawlat.PeerLayers(), func(l probe.Layer) bool { return l.Name() != layer })
	}
	return plan, err
}
