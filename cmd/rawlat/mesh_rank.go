package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/units"
)

// rankFlags is a rank's place in its job, where no launcher says it.
type rankFlags struct{ rank, size *int }

func (f *rankFlags) register(flags *pflag.FlagSet) {
	flags.Var(flagOf(&f.rank, "N", given(parseRank)), "rank",
		"this process's rank, from 0, where the launcher does not say")
	flags.Var(flagOf(&f.size, "N", given(parseRank)), "size", "the number of ranks, where the launcher does not say")
}

func parseRank(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > launcher.MaxSize {
		return 0, fmt.Errorf("%q is not a whole number from 0 to %s", text, units.Count(launcher.MaxSize))
	}
	return n, nil
}
