// Package manual finds the rawlat commands that the docs show, so that tests can try them.
package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/testenv"
)

// Command is one use of rawlat.
type Command struct {
	Page string
	Line string // as a shell would get it
	Args []string
}

// Pages lists the README and every page under docs.
func Pages(t testing.TB) []string {
	t.Helper()
	pages := []string{"README.md"}
	for _, pattern := range []string{"docs/*.md", "docs/reference/*.md"} {
		paths, err := fs.Glob(os.DirFS(testenv.Module()), pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		pages = append(pages, paths...)
	}
	return pages
}

// Commands returns the commands in the code blocks of some pages, in order.
func Commands(t testing.TB, pages ...string) (commands []Command) {
	t.Helper()
	for _, page := range pages {
		text, err := os.ReadFile(filepath.Join(testenv.Module(), page))
		if err != nil {
			t.Fatal(err)
		}
		var code strings.Builder
		fenced := false
		for line := range strings.Lines(string(text)) {
			if strings.HasPrefix(line, "```") {
				fenced = !fenced
			} else if fenced || strings.HasPrefix(line, "    ") {
				code.WriteString(line)
			}
		}
		commands = append(commands, CommandsIn(page, code.String())...)
	}
	return commands
}

var (
	use  = regexp.MustCompile(`^\s*(?:\w*\$ +)?(?:sudo )?((?:(?:srun|mpirun|mpiexec)\S* .*?|.*\| *)?(?:bin/)?rawlat ([a-z]+(?: .*)?))$`)
	word = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
)

// CommandsIn returns the commands in lines of shell.
func CommandsIn(page, code string) (commands []Command) {
	for line := range strings.SplitSeq(strings.ReplaceAll(code, "\\\n", " "), "\n") {
		match := use.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		command := Command{Page: page, Line: match[1]}
		for _, arg := range word.FindAllString(match[2], -1) {
			if strings.ContainsAny(arg[:1], "#|<>&;") {
				break
			}
			command.Args = append(command.Args, strings.Trim(arg, `'";`))
		}
		commands = append(commands, command)
	}
	return commands
}
