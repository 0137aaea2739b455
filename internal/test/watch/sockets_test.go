package watchtest

import (
	"math"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/rawlat/record"
)

// own sums the job's payload bytes on a link.
func own(host *findings.Host, via string) (sum record.Volume) {
	for _, t := range host.Transfers {
		if t.Via == via && !t.Launcher && t.Scope == record.JobOnly && t.Evidence != record.Unknown {
			sum = sum.Plus(t.Bytes)
		}
	}
	return sum
}

func carried(host *findings.Host, name string) record.Counters {
	return *host.Links[slices.IndexFunc(host.Links, func(l findings.Link) bool { return l.Name == name })].Carried
}

func near(t testing.TB, what string, got uint64, want, tolerance float64) {
	t.Helper()
	if math.Abs(float64(got)-want) > want*tolerance {
		t.Errorf("%s: %d bytes, want %.0f within %g%%", what, got, want, 100*tolerance)
	}
}

func payloadOn(t testing.TB, job findings.Job, want ...string) {
	t.Helper()
	var got []string
	for _, path := range job.Payload.Paths {
		got = append(got, path.Via)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("payload on %v, want %v", got, want)
	}
}

const watchJSON = "rawlat watch --json-file out.json "

func TestSockets(t *testing.T) {
	r := newRig(t)
	r.serve(t, "nodeb", root, "sink", ":7000", ":7001")

	asEachUser(t, "a 50 ms job", func(t *testing.T, as user) {
		job := r.run(t, as, watchJSON+"--expect fast0 -- helper be send %s:7000 1 3000000 45ms", fastB).exited(0).job()
		near(t, "sent", own(job.Hosts[0], "fast0").Sent, 3e6, 0)
		if job.Hosts[0].EBPF != (as == root) {
			t.Errorf("eBPF used: %v", job.Hosts[0].EBPF)
		}
	})
	asEachUser(t, "IPv6 on the wrong link", func(t *testing.T, as user) {
		job := r.run(t, as, watchJSON+"--expect fast0 -- helper be send [fd00:1::2]:7000 1 100000 100ms").exited(3).job()
		near(t, "sent", own(job.Hosts[0], "mgmt0").Sent, 1e5, 0)
	})
	asEachUser(t, "many brief connections", func(t *testing.T, as user) {
		job := r.run(t, as, watchJSON+"--expect fast0 -- helper be send %s:7000 200 50000 1ms", fastB).exited(0).job()
		near(t, "sent", own(job.Hosts[0], "fast0").Sent, 1e7, 0)
	})
	t.Run("others' brief connections are not the job's", func(t *testing.T) {
		other := r.Command(t.Context(), "nodea", nobody, r.Dir, "helper", helperWord, "send", mgmtB+":7001", "2000", "5000", "100us")
		check(t, other.Start())
		job := r.run(t, nobody, watchJSON+"-- helper be send %s:7000 100 50000 2ms", fastB).exited(0).job()
		check(t, other.Wait())
		if blamed := own(job.Hosts[0], "mgmt0"); blamed.Total() > 0 || carried(job.Hosts[0], "mgmt0").Bytes.Sent < 5000 {
			t.Errorf("blamed on the job: %v of %v", blamed, carried(job.Hosts[0], "mgmt0"))
		}
	})
	asEachUser(t, "a child that outlives the command", func(t *testing.T, as user) {
		r.run(t, as, watchJSON+"--expect fast0 -- sh -c 'sleep 10 >/dev/null 2>&1 & helper be send %s:7000 1 100000 100ms'", fastB).
			exited(4).said("1 process is still running", "sleep")
	})
	asEachUser(t, "an orphan's traffic to this host's own address", func(t *testing.T, as user) {
		job := r.run(t, as, watchJSON+"--expect fast0 -- sh -c '(helper be send 198.19.2.1:7002 1 1000000 100ms &); helper be accept :7002'").
			exited(3).job()
		payloadOn(t, job, "lo")
		near(t, "sent", own(job.Hosts[0], "lo").Sent, 1e6, 0)
		near(t, "received", own(job.Hosts[0], "lo").Received, 1e6, 1e-5)
	})
	asEachUser(t, "heavy unrelated traffic", func(t *testing.T, as user) {
		r.serve(t, "nodea", as, "noise", mgmtB+":7001")
		job := r.run(t, as, watchJSON+"--expect fast0 -- helper be send %s:7000 1 100000 300ms", fastB).exited(0).job()
		payloadOn(t, job, "fast0")
		if blamed, noise := own(job.Hosts[0], "mgmt0"), carried(job.Hosts[0], "mgmt0").Bytes.Sent; blamed.Total() > 0 || noise < 1e6 {
			t.Errorf("of %d bytes of noise, %v were blamed on the job", noise, blamed)
		}
		r.run(t, as, "rawlat watch --expect mgmt0 -- sleep 0.1").exited(4)
	})
	asEachUser(t, "retransmissions", func(t *testing.T, as user) {
		testenv.Program(t, "tc")
		r.Shell(t, "nodea", "tc qdisc add dev mgmt0 root tbf rate 200mbit burst 8kb limit 16kb")
		defer r.Shell(t, "nodea", "tc qdisc del dev mgmt0 root")
		job := r.run(t, as, watchJSON+"-- helper be send %s:7000 1 1000000 100ms", mgmtB).exited(0).job()
		near(t, "sent", own(job.Hosts[0], "mgmt0").Sent, 1e6, 0.01)
		r.Shell(t, "nodea", "tc -s qdisc show dev mgmt0 | grep -q 'dropped [1-9]'")
	})

	const mixed = "--expect fast0 -- sh -c 'helper be send " + fastB + ":7000 1 100000 100ms; helper be datagrams " + mgmtB + ":7000 500'"
	t.Run("UDP is counted with root", func(t *testing.T) {
		job := r.run(t, root, watchJSON+mixed).exited(3).job()
		near(t, "sent", own(job.Hosts[0], "mgmt0").Sent, 5e5, 0)
	})
	t.Run("UDP is unknown without", func(t *testing.T) {
		r.run(t, nobody, watchJSON+mixed).exited(4).said("UDP socket", "the rest is unknown")
		r.run(t, root, watchJSON+"--no-ebpf "+mixed).exited(4)
	})
	t.Run("hidden descriptors", func(t *testing.T) {
		r.run(t, nobody, "rawlat watch --expect fast0 -- helper be hidden %s:7000 1 100000 200ms", mgmtB).exited(4).said("may not be read")
	})
	t.Run("no proc and no sys", func(t *testing.T) {
		r.run(t, root, "unshare --mount sh -c 'mount -t tmpfs none /proc; mount -t tmpfs none /sys; "+
			"rawlat watch --expect fast0 -- helper be send %s:7000 1 100000 100ms'", fastB).
			exited(4).said("payload: unknown", "/proc is not mounted", "eBPF was not used")
	})
	asEachUser(t, "replies by another link", func(t *testing.T, as user) {
		r.Shell(t, "nodeb", "ip route add 198.19.2.1/32 dev mgmt0 src "+fastB)
		defer r.Shell(t, "nodeb", "ip route del 198.19.2.1/32")
		r.Shell(t, "nodea", "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done")
		r.Shell(t, "nodeb", "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done")
		sender := r.Command(t.Context(), "nodeb", root, r.Dir, "helper", helperWord, "send", "198.19.2.1:7003", "1", "1000000", "100ms")
		check(t, sender.Start())
		r.run(t, as, "rawlat watch --expect fast0 -- helper be accept :7003").exited(map[user]int{root: 3, nobody: 4}[as])
		check(t, sender.Wait())
	})
	t.Run("another namespace", func(t *testing.T) {
		job := r.run(t, root, watchJSON+"--expect lo -- nsenter -t %s -n helper be send 127.0.0.1:7000 1 100000 100ms", r.Hosts["nodeb"]).
			exited(4).said("another network namespace").job()
		payloadOn(t, job)
	})
	t.Run("a process that leaves the cgroup", func(t *testing.T) {
		const leave = `for m in /sys/fs/cgroup /sys/fs/cgroup/unified; do d=$m$(sed -n s/^0:://p /proc/self/cgroup); [ -d $d ] && echo $$ >$d/../cgroup.procs; done`
		r.run(t, root, "rawlat watch --expect fast0 -- sh -c 'helper be send %s:7000 1 100000 50ms; %s; helper be send %s:7000 1 1000000 200ms'",
			fastB, leave, mgmtB).exited(4).said("--no-ebpf")
	})
	asEachUser(t, "an interface on top of the expected one", func(t *testing.T, as user) {
		r.Shell(t, "nodea", "ip link add top0 link fast0 type macvlan; ip addr add 198.19.2.9/32 dev top0; ip link set top0 up; "+
			"ip route add "+fastB+" dev top0 src 198.19.2.9")
		defer r.Shell(t, "nodea", "ip link del top0")
		defer r.Shell(t, "nodeb", "ip neigh flush dev fast0")
		payloadOn(t, r.run(t, as, watchJSON+"--expect fast0 -- helper be send %s:7000 1 100000 100ms", fastB).exited(0).job(), "top0")
	})
	t.Run("the cgroup goes and a daemon stays", func(t *testing.T) {
		r.run(t, root, "rawlat watch -- sh -c 'grep ^0::.*rawlat-watch- /proc/self/cgroup >during; sleep 60 >/dev/null 2>&1 & echo $! >pid'; "+
			"grep ^0:: /proc/$(cat pid)/cgroup >after && kill $(cat pid) && test -s during && grep ^0:: /proc/self/cgroup | cmp - after && "+
			"! ls -d /sys/fs/cgroup$(cut -c4- during) /sys/fs/cgroup/unified$(cut -c4- during) 2>/dev/null | grep .").exited(0)
	})
}
