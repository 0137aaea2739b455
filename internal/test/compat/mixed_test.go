package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// ends is a switched network whose prober runs one version of rawlat, and whose other hosts run another.
type ends struct {
	*rig.Net
	near, far program
	nearIsOld bool
}

// bothWays runs a test with each release at the near end and this checkout at the far one, and the
// reverse. Nothing runs on the network yet: start what is needed with serve and start of either program.
func bothWays(t *testing.T, test func(*testing.T, ends)) {
	sideBySide(t, func(t *testing.T, old, now program) {
		t.Run("old-to-new", func(t *testing.T) { test(t, ends{rig.New(t, netlab.Switched, false), old, now, true}) })
		t.Run("new-to-old", func(t *testing.T) { test(t, ends{rig.New(t, netlab.Switched, false), now, old, false}) })
	})
}

// sideBySide runs a test, as root and only in strict mode, with each release's program and the current one.
func sideBySide(t *testing.T, test func(t *testing.T, old, now program)) {
	testenv.Slow(t)
	testenv.Root(t)
	eachRelease(t, func(t *testing.T, r release) { test(t, r.build(t), current(t)) })
}

// count is the exchanges of a series. Blocking and a long timeout keep a busy machine from losing any.
const (
	count = 80
	plan  = "--count 80 --rounds 4 --wait block --timeout 5s"
)

// run starts "rawlat run" at the near end, against the reflector.
func (e ends) run(t *testing.T, args ...string) *rig.Process {
	t.Helper()
	return e.near.start(t, e.Prober, append([]string{"run", e.ReflectorAddress.String(), plan}, args...)...)
}

// measure is run for one that must give so many series, each whole and split by stamps of one source.
func (e ends) measure(t *testing.T, series int, source record.Source, args ...string) []*analysis.Series {
	t.Helper()
	p := e.run(t, append(args, "--json --stamps", string(source))...).Expect(0)
	summary, printed := p.Summary(), parseJSON(t, p.Out())
	if summary.Partial || len(summary.Series) != series {
		t.Fatalf("%v gave %d series, want %d; partial: %v\n%s",
			p.Args, len(summary.Series), series, summary.Partial, p.Err())
	}
	whole := map[string]string{"sent": fmt.Sprint(count), "lost": "0", "stamp_source": string(source)}
	observed := strings.Contains(strings.Join(args, " "), "--via")
	// What the near end prints is asked too, since a release must make sense of a newer server's stamps.
	for i, s := range summary.Series {
		at := func(key string) value { return printed[fmt.Sprintf(".series[%d].%s", i, key)] }
		for key, want := range whole {
			if got := at(key).text; got != want {
				t.Errorf("%v: %s of %s is %q, want %q", p.Args, key, s.ID, got, want)
			}
		}
		for _, key := range []string{"rtt_ns", "bare_rtt_ns", "components_ns.network", "components_ns.stack"} {
			if at(key+".mean").kind != "number" {
				t.Errorf("%v: %s has no %s", p.Args, s.ID, key)
			}
		}
		if at("components_ns.unattributed.mean").kind == "number" && source == record.SourceEBPF && s.Answerer != record.ByKernel {
			t.Errorf("%v: a part of %s is unattributed", p.Args, s.ID)
		}
		if observed != (at("switch_ns.mean").kind == "number") {
			t.Errorf("%v: switch_ns of %s is %v", p.Args, s.ID, at("switch_ns"))
		}
	}
	return summary.Series
}

func TestRunAndServeOfDifferentVersions(t *testing.T) {
	bothWays(t, func(t *testing.T, e ends) {
		server := e.far.serve(t, e.Reflector)
		observer := e.far.serve(t, e.Middle)
		via := "--via " + e.MiddleAddress.String()

		t.Run("default layers", func(t *testing.T) { e.measure(t, 4, record.SourceEBPF) })
		t.Run("a missing ability is named", func(t *testing.T) {
			run := e.run(t, "--layers udp").Expect(0)
			if e.nearIsOld {
				server.Await("the prober runs an older rawlat").Await("codes")
				return
			}
			header := run.Summary().Header
			named := func(note string) bool { return header.Codes[note] == code.OldPeer && strings.Contains(note, "codes") }
			if !slices.ContainsFunc(header.Notes, named) {
				t.Errorf("the notes are %q", header.Notes)
			}
		})
		t.Run("explain", func(t *testing.T) {
			if e.nearIsOld {
				return
			}
			_, rounds := e.run(t, "--layers udp --explain", via).Expect(0, "explain (recording the causes").Rounds()
			if activity := rounds[0].Batches[0].Activity; len(activity) != 1 || !activity[record.Prober].Traced {
				t.Errorf("the activity is %v, want the prober's alone", activity)
			}
		})
		t.Run("via", func(t *testing.T) {
			e.measure(t, 5, record.SourceEBPF, via, "--layers eth,udp,tcp,handshake,roce-emu")
		})
		t.Run("socket stamps", func(t *testing.T) {
			e.measure(t, 4, record.SourceSocket, "--layers udp,tcp --sizes 64,1K")
		})
		t.Run("rate", func(t *testing.T) {
			for _, s := range e.measure(t, 2, record.SourceEBPF, "--layers udp,tcp --rate 2k") {
				if s.Conditions.Rate != 2000 {
					t.Errorf("%s has the rate %v", s.ID, s.Conditions.Rate)
				}
			}
		})
		t.Run("load", func(t *testing.T) {
			for _, s := range e.measure(t, 2, record.SourceEBPF, "--layers udp --load=0,1 --pause 200us") {
				carried := flatten(t, s)[".load_bits_per_second"].text
				if (carried != "" && carried != "0") != (s.Conditions.Load > 0) {
					t.Errorf("beside %s the load carried %q bits a second", s.ID, carried)
				}
			}
		})
		t.Run("via the near end's version", func(t *testing.T) {
			observer.Kill()
			e.near.serve(t, e.Middle)
			e.measure(t, 1, record.SourceEBPF, via, "--layers udp")
		})
	})
}

// --ssh starts the far program with a hidden flag, and talks to it over its standard streams.
func TestSSHStartsAnotherVersion(t *testing.T) {
	bothWays(t, func(t *testing.T, e ends) {
		// This ssh has no settings, and runs its last argument where it is.
		bin := t.TempDir()
		const ssh = "#!/bin/sh\ntest \"$1\" = -G && exit\nfor last; do :; done\nexec sh -c \"$last\"\n"
		rig.Must(t, os.WriteFile(filepath.Join(bin, "ssh"), []byte(ssh), 0o755))
		cmd := e.near.command(t, "run 127.0.0.1 --layers udp --json --ssh --remote-path", string(e.far), plan)
		cmd.Env = append(cmd.Env, "PATH="+bin+":"+os.Getenv("PATH"))
		printed := parseJSON(t, rig.Start(t, e.Prober, cmd).Expect(0).Out())
		sent, lost := printed[".series[0].sent"].text, printed[".series[0].lost"].text
		if sent != fmt.Sprint(count) || lost != "0" {
			t.Errorf("%q were sent and %q lost", sent, lost)
		}
	})
}

func TestAMeshOfDifferentVersions(t *testing.T) {
	const mesh = "mesh --json --count 80 --wait block --timeout 5s"
	complete := func(t *testing.T, root *rig.Process) {
		t.Helper()
		printed := parseJSON(t, root.Expect(0).Out())
		want := map[string]string{".partial": "false", ".series[0].measured": "3", ".series[0].failed": "0"}
		for pair := range 3 {
			want[fmt.Sprintf(".pairs[%d].sent", pair)] = fmt.Sprint(count)
			want[fmt.Sprintf(".pairs[%d].stamp_source", pair)] = string(record.SourceEBPF)
		}
		for path, text := range want {
			if got := printed[path].text; got != text {
				t.Errorf("%s is %q, want %q\n%s", path, got, text, root.Err())
			}
		}
	}
	bothWays(t, func(t *testing.T, e ends) {
		t.Run("hosts", func(t *testing.T) {
			e.near.serve(t, e.Prober)
			e.far.serve(t, e.Reflector)
			e.far.serve(t, e.Middle)
			hosts := fmt.Sprintf("%s,%s,%s", e.ProberAddress, e.ReflectorAddress, e.MiddleAddress)
			complete(t, e.near.start(t, e.Prober, mesh, "--hosts", hosts))
		})
		t.Run("ranks", func(t *testing.T) {
			folder := rig.OpenDir(t)
			rank := func(p program, host *netlab.Host, rank int) *rig.Process {
				cmd := p.command(t, mesh, "--rendezvous", folder)
				cmd.Env = append(cmd.Env, fmt.Sprint("PMI_RANK=", rank), "PMI_SIZE=3")
				return rig.Start(t, host, cmd)
			}
			others := []*rig.Process{rank(e.far, e.Reflector, 1), rank(e.near, e.Middle, 2)}
			complete(t, rank(e.near, e.Prober, 0))
			for _, other := range others {
				other.Expect(0)
			}
		})
	})
}

// The commands that measure print what report prints for their file, whose keys TestJSONKeysStay holds.
func TestMeasuringCommandsPrintTheKeysOfReport(t *testing.T) {
	testenv.Slow(t)
	n, now := rig.New(t, netlab.Switched, false), current(t)
	now.serve(t, n.Prober)
	now.serve(t, n.Reflector)
	for _, line := range []string{
		"run 198.18.0.2 --layers udp --json " + plan,
		"lab --layers udp --json " + plan,
		"mesh --hosts 198.18.0.[1-2] --count 80 --wait block --json",
		"watch --json-file out.json -o . -- " + string(now) + " run 198.18.0.2 --layers tcp -o payload " + plan,
	} {
		p := now.start(t, n.Prober, line).Expect(0)
		printed := p.Out()
		if written, err := os.ReadFile(filepath.Join(p.Dir, "out.json")); err == nil {
			printed = string(written)
		}
		reported := now.start(t, nil, "report --json", p.File()).Expect(0).Out()
		fail(t, line, schemaOf(parseJSON(t, reported)).lostIn(schemaOf(parseJSON(t, printed))))
	}
}

// What depends on the machine cannot be recorded, so here both programs are asked on the same host.
func TestBothVersionsAnswerAlikeOnThisMachine(t *testing.T) {
	sideBySide(t, func(t *testing.T, old, now program) {
		n := rig.New(t, netlab.Switched, false)
		now.serve(t, n.Reflector)
		both := func(status int, line string) (then, is string) {
			t.Helper()
			return old.start(t, n.Prober, line).Expect(status).Out(), now.start(t, n.Prober, line).Expect(status).Out()
		}

		then, is := both(0, "doctor lab0 --json")
		fail(t, "doctor", schemaOf(parseJSON(t, then)).lostIn(schemaOf(parseJSON(t, is))))

		// Help only states the defaults. These are the ones that take effect.
		defaults := regexp.MustCompile(`^\.header\.(lab\.topology|plan\.(rounds|stamps)|` +
			`series\[\]\.(id|layer|size_bytes|conditions\..*))$`)
		then, is = both(0, "lab --layers udp,tcp --count 40 --oversubscribe --json")
		fail(t, "lab", parseJSON(t, then).changedIn(parseJSON(t, is), defaults))

		both(1, "run "+n.MiddleAddress.String()) // nothing serves there
		both(1, "serve --listen "+n.ReflectorAddress.String())
		both(1, "mesh --hosts "+n.MiddleAddress.String()+","+n.ProberAddress.String())
		both(0, "watch -- true")
		both(1, "watch -- false")
		both(127, "watch -- no-such-program")
		traffic := " -- " + string(now) + " run 198.18.0.2 --layers tcp --sizes 64K --stamps none " + plan
		both(0, "watch --expect lab0"+traffic)
		both(3, "watch --expect lo"+traffic)
		both(4, "watch --expect lab0 -- true")
	})
}
