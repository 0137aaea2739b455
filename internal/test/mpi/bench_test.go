package mpitest

import (
	"context"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/twolink"
	"github.com/rawlat/rawlat/rawlat/record"
)

// BenchmarkTargetMPIAgainstC has the shim follow each batch with the same loop in C. Two
// launches would not do: over shared memory they differ by more than the target, by where their pages lie.
func BenchmarkTargetMPIAgainstC(b *testing.B) {
	c := newCluster(b)
	planted := c.shim(b)
	measure := func(launch string) (gap, ratio float64) {
		var gaps, ratios []float64
		for range 3 {
			j := c.start(b, root,
				launch+planted("loop")+rawlat+"--layers mpi --stamps none --count 40000 --rounds 20").exits(0)
			ours, theirs := batchMedians(b, j.file()), figures(j, "median in C")
			theirs = theirs[len(theirs)-len(ours):] // the first follow the trial and the pilot
			for i := range ours {
				gaps, ratios = append(gaps, ours[i]-theirs[i]), append(ratios, ours[i]/theirs[i])
			}
		}
		return target.Median(gaps), target.Median(ratios)
	}
	gap, _ := measure(oneHost)
	target.Near(b, "open-mpi-memory-ns-over-c", gap, 0, 100)
	gap, _ = measure(c.hydra("mpirun.mpich", "nodea:2"))
	target.Near(b, "mpich-memory-ns-over-c", gap, 0, 100)
	_, ratio := measure(twoHosts + onFast)
	target.Near(b, "open-mpi-tcp/c", ratio, 1, 0.03)
}

// batchMedians returns the median round trip of each batch in a file, in order.
func batchMedians(b *testing.B, path string) (medians []float64) {
	for _, round := range roundsIn(path) {
		for _, batch := range round.Batches {
			sent := batch.Columns.At(record.Prober, record.Request, record.UserSend)
			var times []float64
			for i, received := range batch.Columns.At(record.Prober, record.Reply, record.UserRecv) {
				times = append(times, float64(received-sent[i]))
			}
			medians = append(medians, target.Median(times))
		}
	}
	if len(medians) == 0 {
		b.Fatalf("%s has no batch", path)
	}
	return medians
}

// throughSwitch puts a bridge into fast0, with an injector that delays nothing yet.
func (c cluster) throughSwitch(b *testing.B) *inject.Injector {
	middle, err := netlab.NewHost()
	rig.Must(b, err)
	b.Cleanup(func() { _ = middle.Close() })
	injector, err := inject.New()
	rig.Must(b, err)
	b.Cleanup(func() { _ = injector.Close() })
	inSwitch := func(command string) { rig.Start(b, middle, rig.Command(b, command)).Expect(0) }
	c.Shell(b, "nodea", "ip link del fast0")
	inSwitch("ip link add switch up type bridge")
	for i, host := range []string{"nodea", "nodeb"} {
		inSwitch("ip link add " + host + " master switch up type veth peer name fast0 netns " + c.Hosts[host])
		c.Shell(b, host, "ip addr add 198.19.2.%d/24 dev fast0; ip link set fast0 up", i+1)
		rig.Must(b, injector.Attach(middle, host))
	}
	c.AwaitCarrier(b)
	return injector
}

func BenchmarkTargetMPIPlantedDelays(b *testing.B) {
	c := newCluster(b)
	planted, injector := c.shim(b), c.throughSwitch(b)
	type split struct{ library, network float64 }
	measure := func(plant string, inSwitch time.Duration) split {
		rig.Must(b, injector.Set(inject.Delay{Fixed: inSwitch / 2})) // a round trip crosses it twice
		r := c.start(b, root, twoHosts+onFast+planted(plant)+rawlat+"--layers tcp --count 10000").exits(0).result()
		r.carriedBy(b, 64, "fast0 tcp")
		if mpi := r.series(b, "mpi", 64); mpi.Library == nil {
			b.Fatal(mpi.NoLibrary)
		}
		return split{r.series(b, "mpi", 64).Library.Estimate, r.series(b, "tcp", 64).Components["network"].P50}
	}
	rise := func(plant string, inSwitch time.Duration) (library, network float64) {
		with, without := target.Pairs(5, func() split { return measure(plant, inSwitch) }, func() split {
			return measure("", 0)
		})
		var libraries, networks []float64
		for i := range with {
			libraries, networks = append(libraries, with[i].library-without[i].library), append(networks,
				with[i].network-without[i].network)
		}
		return target.Median(libraries) / 1000, target.Median(networks) / 1000
	}
	library, network := rise("delay", 0)
	target.Near(b, "library-us-of-10-in-library", library, 10, 1)
	target.Show(b, "network-us-of-10-in-library", network)
	library, network = rise("", 10*time.Microsecond)
	target.Near(b, "library-us-of-10-in-switch", library, 0, 1)
	target.Near(b, "network-us-of-10-in-switch", network, 10, 1)
}

// BenchmarkTargetMPILinkNamed leaves Soft-RoCE to TestSoftRoCE, which needs a guest.
func BenchmarkTargetMPILinkNamed(b *testing.B) {
	c := newCluster(b)
	wrong := 0
	for _, r := range c.routes() {
		for _, as := range []twolink.User{root, nobody} {
			if got := c.take(b, as, r).series(b, "mpi", r.size).carriers(); got != r.want {
				b.Logf("%s, as %s: %q", r.name, as, got)
				wrong++
			}
		}
	}
	target.AtMost(b, "wrong-links", float64(wrong), 0)
}

func BenchmarkTargetTCPBesideMPI(b *testing.B) {
	c := newCluster(b)
	key := "RAWLAT_KEY=" + rig.Key.Hex()
	twolink.StartUntilCleanup(b, c.Command(context.Background(), "nodeb", root, c.Dir, "env", key, "sh", "-c",
		"rawlat serve --ports 18801-18899 2>/dev/null & until ss -Hltn sport 18700 | grep -q .; do sleep 0.05; done; "+
			"echo started; cat; kill $!; wait"))
	const flags = "--layers tcp --count 6000 --rounds 10"
	tcp := func(line string) func() float64 {
		return func() float64 {
			return c.start(b, root, line+flags).exits(0).result().series(b, "tcp", 64).RTT.P50
		}
	}
	ratio := target.Ratio(15, tcp(twoHosts+onFast+rawlat), tcp("env "+key+" rawlat run 198.19.2.2 --json "))
	target.Near(b, "tcp-with-mpi/without", ratio, 1, 0.03)
}
