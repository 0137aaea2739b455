package main

import (
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/manual"
)

// The test in package manual also runs those that need no cluster and no adapter.
func TestEveryDocumentedCommandParses(t *testing.T) {
	examples := manual.Commands(t, manual.Pages(t)...)
	for _, command := range newRoot().Commands() {
		own := manual.CommandsIn(command.Name()+" --help", command.Example)
		if len(own) == 0 && !command.Hidden {
			t.Errorf("%s has no example", command.Name())
		}
		examples = append(examples, own...)
	}
	if len(examples) < 50 {
		t.Errorf("only %d commands were found", len(examples))
	}
	for _, example := range examples {
		root := newRoot()
		root.InitDefaultCompletionCmd()
		command, args, err := root.Find(example.Args)
		if err == nil {
			command.InitDefaultHelpFlag()
			err = command.ParseFlags(args)
		}
		if err == nil {
			err = command.ValidateArgs(command.Flags().Args())
		}
		if err != nil {
			t.Errorf("%s: rawlat %q: %v", example.Page, example.Args, err)
		}
	}
}

func TestMissingArgumentsAreNamed(t *testing.T) {
	for _, command := range []string{"run", "report", "compare", "export", "watch"} {
		var said strings.Builder
		root := newRoot()
		root.SetErr(&said)
		got := execute(t.Context(), root, []string{command})
		if got != statusUsage || !strings.HasPrefix(said.String(), "rawlat: name ") {
			t.Errorf("rawlat %s: %v: %s", command, got, &said)
		}
	}
}
