package checktest

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

type point struct {
	Run  int
	Size *int    `json:"size_bytes"`
	RTT  float64 `json:"rtt_ns"`
	Rate float64 `json:"bits_per_second"`
	// Printed stands in for RTT where a log does not say whether it halves.
	Printed float64 `json:"printed_ns"`
}

func (want point) is(got point) bool {
	near := func(got, want float64) bool { return math.Abs(got-want) <= want/1000 }
	sameSize := got.Size == want.Size || got.Size != nil && want.Size != nil && *got.Size == *want.Size
	sameTime := near(got.RTT, want.RTT) || got.Printed > 0 &&
		(near(got.Printed, want.RTT) || near(2*got.Printed, want.RTT))
	return sameSize && sameTime && (want.RTT > 0 || near(got.Rate, want.Rate))
}

// reading is the right reading of a public log, from the file beside it.
type reading struct {
	Tool      string
	Runs      int
	Points    []point
	Args      []string
	Exit      int
	Code      string
	Says      string
	NeverSays string `json:"never_says"`
	MayRefuse bool   `json:"may_refuse"`
}

func TestPublicLogs(t *testing.T) {
	folder := testenv.PublicLogs(t)
	paths, _ := filepath.Glob(filepath.Join(folder, "*.want.json"))
	nested, _ := filepath.Glob(filepath.Join(folder, "*", "*.want.json"))
	if len(paths) == 0 {
		t.Fatalf("%s has no log", folder)
	}
	for _, path := range append(paths, nested...) {
		log := strings.TrimSuffix(path, ".want.json") + ".txt"
		t.Run(filepath.Base(log), func(t *testing.T) {
			text, err := os.ReadFile(path)
			rig.Must(t, err)
			var want reading
			rig.Must(t, json.Unmarshal(text, &want))
			want.check(t, log)
		})
	}
}

func (want reading) check(t *testing.T, log string) {
	args := append([]string{"check", log}, want.Args...)
	stdout, stderr, status := rawlat(t, "", args...)
	said := strings.Join(strings.Fields(stdout+stderr), " ")
	if !regexp.MustCompile(want.Says).MatchString(said) ||
		want.NeverSays != "" && strings.Contains(said, want.NeverSays) {
		t.Errorf("it should say %q and never %q:\n%s", want.Says, want.NeverSays, said)
	}
	if status == 1 && want.MayRefuse && !strings.Contains(said, "no results found") {
		return
	}
	if status != want.Exit {
		t.Fatalf("exit status %d, want %d:\n%s", status, want.Exit, said)
	}
	stdout, _, _ = rawlat(t, "", append(args, "--json")...)
	var got struct {
		Warnings []string
		Runs     []struct {
			Tool   string
			Points []point
		}
	}
	rig.Must(t, json.Unmarshal([]byte(stdout), &got))
	if len(got.Warnings) > 0 || len(got.Runs) != want.Runs {
		t.Fatalf("want %d runs:\n%s", want.Runs, said)
	}
	if want.Code != "" && !strings.Contains(stdout, `"`+want.Code+`"`) {
		t.Errorf("nothing has the code %s:\n%s", want.Code, said)
	}
	for _, spot := range want.Points {
		run := got.Runs[spot.Run]
		if !strings.HasPrefix(run.Tool, want.Tool) || !slices.ContainsFunc(run.Points, spot.is) {
			t.Errorf("want %s with %+v:\n%s", want.Tool, spot, stdout)
		}
	}
}
