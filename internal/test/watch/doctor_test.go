package watchtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/host/doctor"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/test/twolink"
)

func TestDoctor(t *testing.T) {
	r := newRig(t)
	r.AwaitCarrier(t)
	examine := func(as user, program string) (report doctor.Report, abilities map[string]doctor.Ability) {
		check(t, json.Unmarshal([]byte(r.run(t, as, "%s doctor --json", program).exited(0).stdout), &report))
		abilities = map[string]doctor.Ability{}
		for _, ability := range slices.Concat(report.Layers, report.Stamps) {
			abilities[ability.Name] = ability
		}
		return report, abilities
	}
	can := func(who string, abilities map[string]doctor.Ability, want map[string]bool) {
		for name, available := range want {
			if got := abilities[name]; got.Available != available || !available && (got.Detail == "" || got.Code == "") {
				t.Errorf("%s, %s: %+v", who, name, got)
			}
		}
	}
	privileged := map[string]bool{"eth": true, "udp": true, "tcp": true, "handshake": true, "ebpf": true, "socket": true, "hardware": false}

	report, abilities := examine(root, "rawlat")
	can("root", abilities, privileged)
	if len(report.Interfaces) != 2 || report.Host.Name != "nodea" || !report.Watch[1].Available {
		t.Errorf("%+v", report)
	}
	r.Shell(t, "nodea", "! grep -v ': *0  *0  *0  *0  *0  *0  *0  *0  *0  *0 ' /proc/net/dev | grep lo:") // nothing was sent

	copied := filepath.Join(twolink.OpenDir(t), "raw lat")
	check(t, os.WriteFile(copied, must(os.ReadFile(testenv.Binary(t))), 0o755))
	_, abilities = examine(nobody, "'"+copied+"'")
	can("a user", abilities, map[string]bool{"eth": false, "udp": true, "ebpf": false, "socket": true})

	// The fix that it prints is the fix, and watch then refuses to lend the capabilities.
	raised := filepath.Join(filepath.Dir(copied), "raised")
	fix := strings.NewReplacer("sudo setcap", testenv.Program(t, "setcap"), "sudo ", "", "/usr/local/bin/rawlat-ebpf", raised).
		Replace(abilities["ebpf"].Fix)
	capture(t, "", exec.Command("sh", "-c", fix)).exited(0)
	_, abilities = examine(nobody, raised)
	can("a user after setcap", abilities, privileged)
	r.run(t, nobody, "%s watch -- touch ran; status=$?; test ! -e ran && exit $status", raised).exited(1).said("plain copy")
	_, abilities = examine(nobody, "'"+copied+"'")
	can("the installed program after setcap", abilities, map[string]bool{"eth": false, "ebpf": false})
	if mode := must(os.Stat(raised)).Mode(); mode.Perm() != 0o750 {
		t.Errorf("the copy has mode %v", mode)
	}

	r.run(t, root, "rawlat doctor no0").exited(1).said(`"no0"`)
	blind := r.run(t, root, "unshare --mount sh -c 'mount -t tmpfs none /proc; mount -t tmpfs none /sys; rawlat doctor'").exited(0)
	if !strings.Contains(strings.Join(strings.Fields(blind.stdout), " "), "CPU governor unknown idle states unknown clock source unknown") {
		t.Errorf("without /proc and /sys:\n%s", blind.stdout)
	}
}
