package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
	"github.com/rawlat/rawlat/verbs"
)

// rdmaFlags is the settings of the layers verbs and roce-emu.
type rdmaFlags struct{ config verbs.Config }

func (f *rdmaFlags) layers() []probe.Layer {
	return []probe.Layer{verbs.New(f.config), verbs.NewEmulator(f.config)}
}

func (f *rdmaFlags) register(flags *pflag.FlagSet, role record.Role) {
	c := &f.config
	add := func(value pflag.Value, name, usage string) { flags.Var(validated{value, c}, name, usage) }
	flags.StringVar(&c.Device, "device", "",
		"this host's `RDMA_DEV`, such as mlx5_0, or a list (default: on the fastest fabric that both hosts share)")
	add(flagOf(&c.Port, "N", parseByte), "device-port", "the port of that device (default: chosen with the device)")
	add(flagOf(&c.GIDIndex, "N", given(parseByte)), "gid-index", "the GID of that port (default: by address, RoCE v2)")
	add(flagOf(&c.PKey, "KEY", parsePKey), "pkey",
		"InfiniBand partition, such as 0x8001 (default: the IPoIB interface's, or one with a full member)")
	if role != record.Prober {
		return
	}
	flags.BoolVar(&c.Rails, "rails", false, "measure verbs on every rail, and name those that are slow or dead")
	add(flagOf(&c.Operations, "LIST", parseOperations), "operations",
		"for verbs: all, or some of "+joinWords(verbs.AllOperations())+" (default: both sends)")
	add(flagOf(&c.MTU, "SIZE", units.ParseSize), "rdma-mtu",
		"256, 512, 1K, 2K or 4K (default: the largest that both ends have)")
	add(flagOf(&c.ServiceLevel, "N", parseByte), "service-level", "RDMA service level, 0 to 15")
	add(flagOf(&c.TrafficClass, "N", given(parseByte)), "traffic-class",
		"RDMA traffic class, 0 to 255 (default: four times --dscp)")
	add(flagOf(&c.Inline, "SIZE", given(units.ParseSize)), "inline", "send RDMA messages up to this size inline; "+
		"0 for none (default 236; as in perftest, 220 for a WRITE and 188 for a datagram)")
}

// validated is a flag that is refused if it leaves the Config invalid.
type validated struct {
	pflag.Value
	config *verbs.Config
}

func (v validated) Set(text string) error {
	if err := v.Value.Set(text); err != nil {
		return err
	}
	return v.config.Validate()
}

// given reads a value for which 0 is not the same as none.
func given[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

func parseByte(text string) (uint8, error) {
	n, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number from 0 to 255", text)
	}
	return uint8(n), nil
}

func parsePKey(text string) (uint16, error) {
	digits, base := strings.ToLower(text), 10
	if hex, found := strings.CutPrefix(digits, "0x"); found {
		digits, base = hex, 16
	}
	key, err := strconv.ParseUint(digits, base, 16)
	if err != nil || key == 0 {
		return 0, fmt.Errorf("%q is no partition key: write one from 0x0001 to 0xffff, such as 0x8001", text)
	}
	return uint16(key), nil
}

func parseOperations(text string) ([]record.Operation, error) {
	if strings.EqualFold(text, "all") {
		return verbs.AllOperations(), nil
	}
	return listOf(oneOf(verbs.AllOperations()...))(text)
}
