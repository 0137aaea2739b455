package rendezvous

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/mesh"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func TestAnAddressThatEveryNodeHasIsPassedOver(t *testing.T) {
	bridge, sender := netip.MustParseAddrPort("198.18.9.1:1"), netip.MustParseAddrPort("198.18.0.1:1")
	invited := invitation{addresses: []netip.AddrPort{bridge, sender}}
	if got := invited.withoutOwn([]agent.Address{{Addr: bridge.Addr()}}); !slices.Equal(got, []netip.AddrPort{sender}) {
		t.Errorf("another host calls %v", got)
	}
	if got := invited.withoutOwn([]agent.Address{{Addr: bridge.Addr()}, {Addr: sender.Addr()}}); len(got) != 2 {
		t.Errorf("the sender's own host calls %v", got)
	}
}

// More ranks call at once than rank 0 shakes hands with.
func TestAThousandRanksCallAtOnce(t *testing.T) {
	const size, inside = 1000, "RAWLAT_TEST_IN_NAMESPACE"
	if os.Getenv(inside) == "" {
		testenv.Root(t)
		host, err := netlab.NewHost()
		rig.Must(t, err)
		defer host.Close()
		again := exec.Command(os.Args[0], "-test.v", "-test.run", t.Name())
		again.Env = append(os.Environ(), inside+"=1")
		rig.Start(t, host, again).Expect(0, "--- PASS")
		return
	}
	job := Job{Self: launcher.Rank{Size: size, Job: "crowd"}, Folder: t.TempDir(), Deadline: 20 * time.Second}
	key, root := control.NewKey(), &Root{Job: job}
	var ranks sync.WaitGroup
	defer ranks.Wait()
	defer root.Close()
	for job.Self.Rank = 1; job.Self.Rank < size; job.Self.Rank++ {
		rank := job
		ranks.Go(func() {
			var got control.Key
			err := rank.Join(t.Context(), func(ctx context.Context, key control.Key) error {
				got = key
				<-ctx.Done()
				return nil
			})
			if err != nil || got != key {
				t.Errorf("rank %d has no key or another: %v", rank.Self.Rank, err)
			}
		})
	}
	members, err := root.Gather(t.Context(), key)
	if absent := slices.DeleteFunc(members, func(m mesh.Member) bool { return m.Absent == nil }); err != nil ||
		len(absent) > 0 {
		t.Errorf("%d ranks are absent: %v", len(absent), err)
	}
}

func TestARankMayCallAgainButAnotherProcessMayNotTakeItsPlace(t *testing.T) {
	job := Job{Self: launcher.Rank{Size: 2}, Deadline: time.Minute}
	root := &Root{Job: job, present: map[int]caller{}, arrived: make(chan struct{}, 2)}
	invited := invitation{key: control.NewKey()}
	identity, err := control.NewIdentity(invited.key)
	rig.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	invited.addresses = append(invited.addresses, netip.MustParseAddrPort(listener.Addr().String()))
	go func() { _ = identity.Accept(t.Context(), listener, root.register) }()
	job.Self.Rank = 1
	for _, job.Port = range []uint16{1, 1, 2} {
		conn, err := job.register(t.Context(), invited)
		if (err == nil) != (job.Port == 1) || len(root.arrived) != 1 {
			t.Fatalf("after a call for port %d, %d ranks have arrived: %v", job.Port, len(root.arrived), err)
		} else if err == nil {
			rig.Must(t, conn.Close())
		}
	}
}

// FuzzLauncher plays a launcher that says anything. A rank must neither hang nor take a damaged invitation.
func FuzzLauncher(f *testing.F) {
	f.Add("cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=k\ncmd=barrier_out\ncmd=get_result rc=0 value=" +
		strings.Repeat("5e", 32) + ",198.18.0.1:18699,[fd00::1]:9\ncmd=finalize_ack\n")
	f.Add("cmd=response_to_init rc=-1\n")
	f.Fuzz(func(t *testing.T, said string) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		value, _ := (&pmi{near, bufio.NewReader(strings.NewReader(said))}).broadcast(t.Context(), "")
		invited, err := parseInvitation(value)
		if err != nil {
			return
		}
		if again, err := parseInvitation(invited.String()); err != nil || again.key != invited.key ||
			len(invited.addresses) > maxAddresses {
			t.Errorf("%q was read as %q: %v", value, invited, err)
		}
	})
}
