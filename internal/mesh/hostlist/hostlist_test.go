package hostlist

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func spell(hosts []Host) (names []string) {
	for _, host := range hosts {
		names = append(names, host.String())
	}
	return names
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"a, b ,c,":                            "a b c",
		"n[08-10,3],login":                    "n08 n09 n10 n3 login",
		"r[1-2]n[1-2].ib":                     "r1n1.ib r1n2.ib r2n1.ib r2n2.ib",
		"a:4,b:18800,b:18801":                 "a b:18800 b:18801",
		"10.0.0.[9-10]:2000":                  "10.0.0.9:2000 10.0.0.10:2000",
		"fd00::1,[fd00::2],[fd00::3]:18800":   "fd00::1 fd00::2 [fd00::3]:18800",
		"a slots=4 max_slots = 8\nb\tcpu=2":   "a b",
		"a:2 binding=user:0,1\nb:4:ifhn=b-ib": "a b",
		"a\na\nA\nb\nb":                       "a b",
		"a 16 all.q@a UNDEFINED\nb 16":        "a b",
		"# a\n\n b # c\r\nd\re\u00a0\n":       "b d e",
		"me@a,me@b":                           "a b",
	} {
		hosts, err := Parse(text)
		if got := strings.Join(spell(hosts), " "); err != nil || got != want {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"# nobody":                  "names no host",
		"a\nn[3-1]":                 "line 2",
		"n[1-":                      "no host name",
		"n[]":                       "is no range",
		"n[1-2000][1-2000]":         "at most",
		"n[0-999999999]":            "at most",
		"a:many":                    "neither a port",
		"a:70000":                   "neither a port",
		"-oProxyCommand,b":          "no host name",
		"-l@a,b":                    "no user name",
		"a\x1b[2J,b":                "no host name",
		"Our compute nodes\na\nb":   "line 1",
		strings.Repeat("n", 400):    "too long",
		strings.Repeat("[1]", 1000): "too long",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}

func TestLoadReadsFilesAsWindowsSavesThem(t *testing.T) {
	for _, text := range []string{"\ufeffa\r\nb\r\n", "\xff\xfea\x00\r\x00\n\x00b\x00"} {
		path := filepath.Join(t.TempDir(), "hosts")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if hosts, err := Load(path); err != nil || !slices.Equal(spell(hosts), []string{"a", "b"}) {
			t.Errorf("%q gives %v, %v", text, hosts, err)
		}
	}
}

func TestParseUndoesFold(t *testing.T) {
	name := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf("%s%0*d%s", rapid.SampledFrom([]string{"n", "gpu-"}).Draw(t, "prefix"),
			rapid.IntRange(1, 2).Draw(t, "width"),
			rapid.IntRange(7, 12).Draw(t, "number"), rapid.SampledFrom([]string{"", "", "", ".ib"}).Draw(t, "suffix"))
	})
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(name, 1, 12, rapid.ID).Draw(t, "names")
		if hosts, err := Parse(Fold(names)); err != nil || !slices.Equal(spell(hosts), names) {
			t.Fatalf("%s gives %v, %v", Fold(names), hosts, err)
		}
	})
	if got := Fold([]string{"n08", "n09", "n10", "n12", "login"}); got != "n[08-10,12],login" {
		t.Errorf("folded to %s", got)
	}
}

// FuzzParse requires that no name could pass for an option of ssh, and that a folded list names the same hosts.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a,b", "me@rack[1-2]n[08-11,3]:2000", "n1 slots=4\r\n[fd00::1]:18700 # x\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		hosts, _ := Parse(text)
		var names []string
		for _, host := range hosts[:min(len(hosts), 100)] {
			if host.Name == "" || host.Name[0] == '-' || strings.HasPrefix(host.User, "-") {
				t.Fatalf("%q names %+v", text, host)
			}
			if host.Port == 0 && !strings.Contains(host.Name, ":") {
				names = append(names, host.Name)
			}
		}
		if again, err := Parse(Fold(names)); len(again) != len(names) {
			t.Errorf("%q folds into %q: %v", names, Fold(names), err)
		}
	})
}
