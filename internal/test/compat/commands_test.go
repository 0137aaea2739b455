package compat

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestCommandsAndFlagsStay(t *testing.T) {
	for _, one := range newest.replays(t, help.is) {
		then := parseHelp(one.then.Stdout)
		if len(then.flags) == 0 {
			t.Errorf("%v: no flag was found in the release's help", one.then)
		}
		fail(t, one.then.String(), then.lostIn(parseHelp(one.now.Stdout)))
	}
}

// Among the command lines is one for each command that gives every flag every form of its value.
func TestExitStatusesStay(t *testing.T) {
	for _, one := range newest.replays(t, func(output) bool { return true }) {
		if one.now.Status != one.then.Status {
			t.Errorf("%v: exit status %d, was %d\n%s", one.then, one.now.Status, one.then.Status, one.now.stderr)
		}
	}
}

// usage is what a page of help promises, without its wording.
type usage struct {
	commands []string
	flags    []flagUsage
}

type flagUsage struct {
	name, shorthand string
	takesValue      bool
	bare            string // the value that the flag has when it is given alone, as --load has 1
	byDefault       string // empty where help describes the default in words
}

var (
	commandList = regexp.MustCompile(`(?m)^.*Commands:\n((?:  .*\n)+)`)
	commandLine = regexp.MustCompile(`(?m)^  (\S+)`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:-(\w), |    )--([\w-]+)( \S+?)?(?:\[=(\S+)\])?  +(.*)$`)
	flagDefault = regexp.MustCompile(`\(default ([^;)]+)`)
)

func parseHelp(page string) (u usage) {
	for _, list := range commandList.FindAllStringSubmatch(page, -1) {
		for _, line := range commandLine.FindAllStringSubmatch(list[1], -1) {
			u.commands = append(u.commands, line[1])
		}
	}
	for _, line := range flagLine.FindAllStringSubmatch(page, -1) {
		flag := flagUsage{shorthand: line[1], name: line[2], takesValue: line[3] != "", bare: line[4]}
		if found := flagDefault.FindStringSubmatch(line[5]); found != nil {
			flag.byDefault = strings.Trim(found[1], `"`)
		}
		u.flags = append(u.flags, flag)
	}
	return u
}

// lostIn returns what a later page of help no longer promises.
func (u usage) lostIn(now usage) (broken []string) {
	for _, command := range u.commands {
		if !slices.Contains(now.commands, command) {
			broken = append(broken, "the command "+command+" is gone")
		}
	}
	for _, was := range u.flags {
		i := slices.IndexFunc(now.flags, func(f flagUsage) bool { return f.name == was.name })
		if i < 0 {
			broken = append(broken, "--"+was.name+" is gone")
			continue
		}
		// A flag may gain a shorthand, and help may spell out a default.
		is := now.flags[i]
		if was.shorthand == "" {
			is.shorthand = ""
		}
		if was.byDefault == "" {
			is.byDefault = ""
		}
		if is != was {
			broken = append(broken, fmt.Sprintf("--%s is %+v, was %+v", was.name, is, was))
		}
	}
	return broken
}

func TestTheFlagCheckerFindsEachBreak(t *testing.T) {
	const page = `Available Commands:
  lab         Measure here
  run         Measure there

Flags:
  -o, --output FILE       write here (default: named after the time)
      --rounds N          so many (default 20)
      --load LIST[=1]     beside the probe
      --json              as JSON
`
	tryEdits(t, page, func(then, now string) []string { return parseHelp(then).lostIn(parseHelp(now)) }, []edit{
		{"  lab ", "  bench ", "lab is gone"},
		{"--json", "--yaml", "--json is gone"},
		{"-o,", "-O,", "--output"},
		{"-o,", "   ", "--output"},
		{"default 20", "default 21", "--rounds"},
		{"--json   ", "--json N ", "--json"},
		{"[=1]", "", "--load"},
		{"      --json", "  -j, --json", ""},
		{"--rounds N", "--rounds COUNT", ""},
		{"as JSON\n", "in other words\n      --flows N   new\n", ""},
	})
}

// edit is a change to a checker's input, and a part of the complaint that it must bring, if any.
type edit struct{ from, to, complaint string }

func tryEdits(t *testing.T, then string, check func(then, now string) []string, edits []edit) {
	t.Helper()
	for _, e := range edits {
		if !strings.Contains(then, e.from) {
			t.Fatalf("there is no %q to edit", e.from)
		}
		said := strings.Join(check(then, strings.Replace(then, e.from, e.to, 1)), "\n")
		if !strings.Contains(said, e.complaint) || e.complaint == "" && said != "" {
			t.Errorf("with %q for %q the checker says %q, want %q", e.to, e.from, said, e.complaint)
		}
	}
}
