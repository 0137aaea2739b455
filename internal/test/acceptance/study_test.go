package acceptance

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func TestTheManualsStudyRuns(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "nft")
	n, _ := rig.Serving(t)
	page, err := os.ReadFile(filepath.Join(testenv.Module(), "docs", "study.md"))
	rig.Must(t, err)
	script := "PATH=" + filepath.Dir(testenv.Binary(t)) + ":$PATH:/usr/sbin\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		script += strings.ReplaceAll(block[1], "node2", n.ReflectorAddress.String())
	}
	shell := exec.Command("sh", "-ec", script)
	shell.Env, shell.Dir = rig.Rawlat(t).Env, rig.OpenDir(t)
	t.Log(rig.Start(t, n.Prober, shell).Expect(0, "verdict on B").Out())

	for pattern, holds := range map[string]string{"fig/*.pdf": "%PDF", "difference.tex": "tabular", "rules.tex": "5 runs", "rules.html": "<svg"} {
		paths, _ := filepath.Glob(filepath.Join(shell.Dir, pattern))
		if len(paths) == 0 {
			t.Errorf("the study wrote no %s", pattern)
		} else if text, _ := os.ReadFile(paths[0]); !strings.Contains(string(text), holds) {
			t.Errorf("%s lacks %q", paths[0], holds)
		}
	}
}
