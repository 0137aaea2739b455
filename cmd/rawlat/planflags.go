package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// planFlags is the flags that say what to measure, for lab, run and mesh.
type planFlags struct {
	plugins pluginFlags
	layers  []record.Layer
	// laterLayers is further names that --layers takes, of layers that the command adds to the plan itself.
	laterLayers []record.Layer
	// inMesh leaves out what a mesh cannot do: afxdp, and any way of waiting but one of spin and block.
	inMesh bool
	rawlat.Plan
}

func (f *planFlags) register(cmd *cobra.Command) {
	var names []record.Layer
	for _, layer := range f.offered() {
		names = append(names, layer.Name())
	}
	names = append(names, f.laterLayers...)
	byName := "roce-emu only in lab, afxdp only if named"
	if f.inMesh {
		byName = "roce-emu only if named"
	}
	sources := oneOf(record.SourceAuto, record.SourceEBPF, record.SourceSocket, record.SourceHardware,
		record.SourceNone)
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(flagOf(&f.layers, "LIST", listOf(oneOf(names...))), "layers",
		"layers that must run, of "+joinWords(names)+" (default: all that can; "+byName+")")
	flags.Var(flagOf(&f.Sizes, "LIST", units.ParseSizes), "sizes",
		"payload sizes, such as 64,1K or 16..4M (default 64)")
	flags.Var(flagOf(&f.Count, "N", parseCount), "count",
		"exchanges a series, all rounds together; fewer above 64K (default: by time)")
	flags.DurationVar(&f.Duration, "duration", 0,
		"measure for this `TIME`, such as 30s; with --count, whichever ends first")
	flags.Var(flagOf(&f.Stamps, "SOURCE", sources), "stamps", "auto, ebpf, socket, hardware or none (default auto)")
	if f.inMesh {
		flags.Var(flagOf(&f.Wait, "HOW", oneOf(record.Spin, record.Block)), "wait", "spin or block (default spin)")
	} else {
		flags.Var(flagOf(&f.Waits, "LIST", listOf(oneOf(record.Waits()...))), "wait",
			"ways of waiting, of "+joinWords(record.Waits())+": a series for each (default spin)")
	}
	flags.Var(flagOf(&f.CPUs, "N", parseCPUs), "cpu", "pin the prober to this CPU, or to a list for several pairs")
	flags.DurationVar(&f.Timeout, "timeout", 0, "`TIME` to wait for a reply (default: ten round trips, at least 20ms)")
	flags.Uint8Var(&f.DSCP, "dscp", 0, "mark IP probes with this `DSCP`, 0 to 63")
	f.plugins.register(flags, record.Prober)
}

// offered lists the layers that --layers may name.
func (f *planFlags) offered() []probe.Layer {
	if f.inMesh {
		return f.plugins.layers()
	}
	return f.plugins.withXDP()
}

// registerConditions adds the flags that put a path under real conditions.
func (f *planFlags) registerConditions(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(flagOf(&f.Rounds, "N", parseCount), "rounds",
		"split the count into at least this many rounds; intervals need 10 (default 20)")
	flags.Var(flagOf(&f.Rates, "LIST", listOf(units.ParseNumber)), "rate",
		"send open-loop at these exchanges a second, such as 10k,50k")
	flags.BoolVar(&f.Poisson, "poisson", false, "space the sends of --rate at random, not evenly")
	flags.DurationVar(&f.Pause, "pause", 0, "stay idle for this `TIME` between exchanges")
	flags.Var(flagOf(&f.Loads, "LIST", listOf(parseWhole)), "load",
		"run bulk TCP streams beside the probe; --load=0,1 compares idle and loaded")
	flags.Lookup("load").NoOptDefVal = "1"
	flags.Var(flagOf(&f.Pairs, "LIST", listOf(parseWhole)), "pairs", "run this many ping-pongs at once, such as 1,2,4")
	flags.DurationVar(&f.Every, "every", 0,
		"while measuring, print a line for each interval of this `TIME`, such as 1s")
	flags.Var(flagOf(&f.Flows, "N", parseCount), "flows",
		"spread each series over N source ports, taking turns, to find a slow or lossy route")
	flags.BoolVar(&f.Oversubscribe, "oversubscribe", false, "spin more threads than there are cores")
}

// strayLoad explains "--load 2", whose number counts as an argument because the flag may stand alone.
func strayLoad(cmd *cobra.Command, args []string, wanted int) error {
	if len(args) > wanted && cmd.Flags().Changed("load") {
		return errors.New("too many arguments: give --load its streams with '=', as in --load=2")
	}
	return nil
}

// plan returns what the flags ask for, or a usageError.
func (f *planFlags) plan() (rawlat.Plan, error) {
	plan := f.Plan
	plan.Stamper, plan.Layers, plan.Required = stamper, f.offered(), f.layers != nil
	if plan.Required {
		plan.Layers = slices.DeleteFunc(plan.Layers, func(layer probe.Layer) bool {
			return !slices.Contains(f.layers, layer.Name())
		})
	} else {
		plan.Layers = slices.DeleteFunc(plan.Layers, f.plugins.onlyByName)
	}
	if err := plan.Check(); err != nil {
		return plan, usageError{err}
	}
	return plan, nil
}

func joinWords[T ~string](words []T) string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, ",")
}
