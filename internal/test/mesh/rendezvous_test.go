package meshtest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// rank starts one rank as an ordinary user, under a launcher that gives only rank and size.
func (c *cluster) rank(rank, size int, folder string, args ...string) *rig.Process {
	cmd := rig.Nobody(rig.Rawlat(c, append([]string{"mesh --json --rendezvous", folder}, args...)...))
	cmd.Env = append(cmd.Env, fmt.Sprint("PMI_RANK=", rank), fmt.Sprint("PMI_SIZE=", size))
	return rig.Start(c, c.hosts[rank], cmd)
}

func awaitInvitation(t *testing.T, folder string) (path string) {
	rig.Eventually(t, "the invitation", func() bool {
		files, _ := filepath.Glob(folder + "/*/job-*")
		if len(files) > 0 {
			path = files[0]
		}
		return path != ""
	})
	return path
}

func TestAStaleInvitationLeadsNowhere(t *testing.T) {
	c, folder := newCluster(t, 3, oneSwitch), rig.OpenDir(t)
	crashed := c.rank(0, 3, folder)
	path := awaitInvitation(t, folder)
	c.rank(0, 3, folder).Expect(1, "another job that is still running")
	crashed.Kill()
	for path, want := range map[string]os.FileMode{path: 0o600, filepath.Dir(path): 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is not private: %v, %v", path, info, err)
		}
	}

	others := []*rig.Process{c.rank(1, 3, folder), c.rank(2, 3, folder)}
	for _, pair := range parse(t, c.rank(0, 3, folder, "--count 100").Expect(0)).complete(t, 3, 1).Pairs {
		// Within one kernel TCP's socket timestamp comes after hooks that only root can list, so network is a bound.
		if pair.Stamps != record.SourceSocket || pair.Typical.Stack <= 0 || pair.Typical.Unattributed <= 0 {
			t.Errorf("without root, pair %d-%d has %+v by %s stamps", pair.Client, pair.Server, pair.Typical, pair.Stamps)
		}
	}
	for _, p := range others {
		if said := p.Expect(0).Out() + p.Err(); said != "" || p.File() != "" {
			t.Errorf("a rank other than 0 printed %q or wrote %q", said, p.File())
		}
	}
}

func TestAFolderThatAnotherUserPreparedIsRefused(t *testing.T) {
	c, folder := newCluster(t, 2, oneSwitch), rig.OpenDir(t)
	rig.Must(t, os.Mkdir(folder+"/rawlat-65534", 0o755))
	c.rank(0, 2, folder).Expect(1, "is not private to this user")
	c.rank(1, 2, folder, "--deadline 100ms").Expect(1, "is not private to this user")
	c.rank(1, 2, rig.OpenDir(t), "--deadline 100ms").Expect(1, "no word from rank 0", "--rendezvous")
}

func TestALateRankIsAGapAndFailsNobody(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	c, folder := newCluster(t, 4, oneSwitch), rig.OpenDir(t)
	c.rank(1, 4, folder)
	c.rank(2, 4, folder)
	first := c.rank(0, 4, folder, "--deadline 4s --duration 1500ms")
	awaitSteps(t, first, 1)
	c.rank(3, 4, folder).Expect(0, "has begun without it")
	if r := parse(t, first.Expect(0)).complete(t, 4, 1, 3); r.Nodes[3].Name != "rank 3" {
		t.Errorf("the gap is called %q", r.Nodes[3].Name)
	}
}

func TestRankAndSizeFillInForALauncher(t *testing.T) {
	c, folder := newCluster(t, 3, oneSwitch), rig.OpenDir(t)
	start := func(rank int, flags string, environ ...string) *rig.Process {
		cmd := rig.Nobody(rig.Rawlat(c, "mesh --json --count 30 --rendezvous", folder, flags))
		cmd.Env = append(cmd.Env, environ...)
		return rig.Start(c, c.hosts[rank], cmd)
	}
	start(0, "--rank 0").Expect(2, "give --size")
	start(0, "--rank 3 --size 3").Expect(2, "no rank 3 among 3")
	others := []*rig.Process{start(1, "--size 3", "PALS_RANKID=1"), start(2, "--rank 2", "PMI_SIZE=3")}
	parse(t, start(0, "--rank 0 --size 3").Expect(0)).complete(t, 3, 1)
	for _, p := range others {
		p.Expect(0)
	}
}
