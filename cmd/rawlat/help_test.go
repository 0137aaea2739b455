package main

import (
	"strings"
	"testing"
)

func TestEveryFlagHasAGroup(t *testing.T) {
	grouped := 0
	for _, cmd := range newRoot().Commands() {
		cmd.InitDefaultHelpFlag()
		flags, help := visibleFlags(cmd), cmd.UsageString()
		if len(flags) <= fewFlags {
			continue
		}
		grouped++
		for _, flag := range flags {
			group := groupOf(cmd.Flags(), flag.Name)
			if group == "" {
				t.Errorf("%s --%s is in no group: add it to flagGroups in help.go", cmd.Name(), flag.Name)
				continue
			}
			_, section, _ := strings.Cut(help, "\n"+group+":\n")
			if section, _, _ = strings.Cut(section, "\n\n"); !strings.Contains(section, " --"+flag.Name+" ") {
				t.Errorf("%s --help lacks --%s under %q:\n%s", cmd.Name(), flag.Name, group, help)
			}
		}
	}
	if grouped < 4 {
		t.Errorf("only %d commands group their flags", grouped)
	}
}
