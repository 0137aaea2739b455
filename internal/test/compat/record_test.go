//go:build record

package compat

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

var toRecord = flag.String("program", "/usr/local/bin/rawlat", "the newest release's `program`")

// TestRecord makes the newest release's folder under testdata. It keeps the
// result files that are there, makes those that are not, and asks every question again.
func TestRecord(t *testing.T) {
	testenv.Root(t)
	r := newest
	path, err := filepath.Abs(*toRecord)
	rig.Must(t, err)
	for name, write := range recipes {
		target := filepath.Join(r.data(), name)
		if _, err := os.Stat(target); err == nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			rec := recorder{t, t.TempDir(), t.TempDir(), filepath.Base(name)}
			rig.Must(t, os.Symlink(path, filepath.Join(rec.bin, "rawlat")))
			write(rec)
			rec.keep(target)
		})
	}

	var lines bytes.Buffer
	for _, a := range interview(t, program(path), r) {
		rig.Must(t, json.NewEncoder(&lines).Encode(a))
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(r.data(), answersFile), encoder.EncodeAll(lines.Bytes(), nil), 0o644))
}

// few is a plan that keeps a file small, yet has the ten rounds that intervals need.
const few = "--wait block --count 100 --rounds 10"

// recipes says how each result file, or folder of them, is made.
var recipes = map[string]func(recorder){
	"run/default.rawlat": func(r recorder) { r.run(r.network(), "--count 100 --label default").Expect(0) },
	"run/long.rawlat":    func(r recorder) { r.run(r.network(), "--wait block --count 2000 --layers udp").Expect(0) },
	"run/via.rawlat":     func(r recorder) { r.run(r.network(), few, "--layers udp,tcp --via 198.18.0.254").Expect(0) },
	"run/loaded.rawlat":  func(r recorder) { r.run(r.network(), few, "--layers udp --load=0,1").Expect(0) },
	"run/paced.rawlat": func(r recorder) {
		r.run(r.network(), few, "--layers udp --rate 1k,4k --poisson --dscp 46").Expect(0)
	},
	"run/pairs.rawlat": func(r recorder) {
		r.run(r.network(), few, "--layers udp --pairs 2 --pause 100us --stamps socket --duration 1m").Expect(0)
	},
	"run/sweep.rawlat": func(r recorder) {
		r.run(r.network(), few, "--layers tcp --sizes 64,4K,16K,32K,64K --stamps none").Expect(0)
	},
	"run/peer.rawlat": func(r recorder) {
		r.start(r.network().Prober, "run 198.18.0.2:18700 --peer tcp", few, "-o", r.name).Expect(0)
	},
	"run/echo.rawlat": func(r recorder) {
		r.start(r.network().Prober, "run 198.18.0.2 --peer icmp --pause 0", few, "-o", r.name).Expect(0)
	},
	"run/flows.rawlat": func(r recorder) {
		r.run(r.network(), few, "--layers udp --count 400 --flows 4").Expect(0)
	},
	"run/boxes.rawlat": func(r recorder) {
		c := rig.NewChain(r, 2)
		for _, host := range append(c.Boxes, c.Reflector) {
			r.start(host, "serve").Await("Listening")
		}
		r.run(c.Net, few, "--layers udp,tcp", c.Via(1, 0)).Expect(0)
	},
	// An open loop with an outage in its middle.
	"run/steady.rawlat": func(r recorder) {
		n := r.network()
		p := r.run(n, "--wait block --layers udp --rate 100 --duration 5s")
		r.awaitLines(2)
		restore := n.Drop("meta l4proto udp")
		time.Sleep(time.Second)
		restore()
		p.Expect(0)
	},
	"run/explained.rawlat": func(r recorder) {
		n := r.network()
		r.drop(n.Middle, netlab.ProberPort)
		r.run(n, "--count 1200 --rounds 10 --layers udp --timeout 2ms --explain --via 198.18.0.254").Expect(0)
	},
	"run/lab-overlay.rawlat": func(r recorder) {
		r.start(nil, "lab", few, "--layers udp --topology overlay -o", r.name).Expect(0)
	},
	"run/lossy.rawlat": func(r recorder) {
		n := r.network()
		r.drop(n.Middle, netlab.ProberPort)
		r.run(n, few, "--layers udp").Expect(0)
	},
	"run/interrupted.rawlat": func(r recorder) {
		p := r.endless()
		p.Send(syscall.SIGINT)
		p.Expect(1)
	},
	"run/killed.rawlat": func(r recorder) { r.endless().Kill() },
	// A full disk leaves a part of the last frame.
	"run/cut.rawlat": func(r recorder) {
		file := r.run(r.network(), few, "--layers udp").Expect(0).File()
		info, err := os.Stat(file)
		rig.Must(r, err)
		rig.Must(r, os.Truncate(file, info.Size()*3/4))
	},
	"run/lab.rawlat": func(r recorder) { r.start(nil, "lab", few, "--inject switch=20us -o", r.name).Expect(0) },
	"run/lab-routed.rawlat": func(r recorder) {
		r.start(nil, "lab", few, "--layers udp --topology routed --ipv6 -o", r.name).Expect(0)
	},
	"run/direct": func(r recorder) {
		r.start(nil, "lab", few, "--layers udp --topology direct --repeat 3 -o", r.name).Expect(0)
	},
	"run/switched": func(r recorder) {
		const slowSwitch = "--no-switch-stamps --inject switch=200us"
		r.start(nil, "lab", few, slowSwitch, "--layers udp --repeat 3 -o", r.name).Expect(0)
	},

	// Seven nodes, of which one is slow, and an eighth that is absent.
	"mesh/faulty.rawlat": func(r recorder) {
		hosts, switches := r.cluster(7, 0)
		r.delay(switches[0], "port3", 300*time.Microsecond)
		r.start(hosts[0], "mesh --hosts 198.18.0.[1-8] --layers udp --count 300 --wait block -o", r.name).Expect(0)
	},
	// Two groups of nodes, and a cable that loses probes.
	"mesh/groups.rawlat": func(r recorder) {
		hosts, switches := r.cluster(4, 4)
		r.delay(switches[0], "uplink", 300*time.Microsecond)
		r.drop(switches[0], "port2")
		r.start(hosts[0], "mesh --hosts 198.18.0.[1-8] --layers udp --count 200 --wait block -o", r.name).Expect(0)
	},
	"mesh/sizes.rawlat": func(r recorder) {
		hosts, _ := r.cluster(3, 0)
		r.start(hosts[0], "mesh --hosts 198.18.0.[1-3] --sizes 64,64K --count 1000 --wait block -o", r.name).Expect(0)
	},
	"mesh/interrupted.rawlat": func(r recorder) {
		hosts, _ := r.cluster(5, 0)
		p := r.start(hosts[0], "mesh --hosts 198.18.0.[1-5] --isolated --duration 300ms --wait block -o", r.name)
		r.awaitLines(3)
		p.Send(syscall.SIGINT)
		p.Expect(1)
	},

	"watch/alone": func(r recorder) {
		r.start(r.network().Prober, "watch --expect lab0 -o", r.name, "--", payload).Expect(0)
	},
	// Two ranks of three, which were told to use another link.
	"watch/ranks": func(r recorder) {
		n := r.network()
		for rank := range 2 {
			cmd := r.command("watch --no-ebpf --expect lo -o", r.name, "--", payload, "--force")
			cmd.Env = append(cmd.Env, fmt.Sprint("OMPI_COMM_WORLD_RANK=", rank), "OMPI_COMM_WORLD_SIZE=3",
				"OMPI_COMM_WORLD_LOCAL_SIZE=3", "PMIX_NAMESPACE=job", "OMPI_MCA_btl_tcp_if_include=lo")
			rig.Start(r, n.Prober, cmd).Expect(3)
		}
	},
	"watch/killed": func(r recorder) {
		r.start(r.network().Prober, "watch --no-ebpf -o", r.name, "-- rawlat serve").Await("Listening").Kill()
	},

	"trace/alone.rawlat": func(r recorder) {
		n, _ := r.redis()
		r.start(n.Prober, "trace --explain -o", r.name, "--", redisClient).Expect(0)
	},
	"trace/ends": func(r recorder) {
		n, _ := r.redis()
		rig.Must(r, os.Mkdir(filepath.Join(r.dir, r.name), 0o755))
		server := r.start(n.Reflector, "trace --port 6379 -o", r.name+"/server.rawlat").Await("Tracing")
		r.start(n.Prober, "trace -o", r.name+"/client.rawlat --", redisClient).Expect(0)
		server.Send(syscall.SIGINT)
		server.Expect(0)
	},
	"trace/both.rawlat": func(r recorder) {
		n, server := r.redis()
		// This ssh runs its last argument on the server's host.
		ssh := fmt.Sprintf("#!/bin/sh\nfor last; do :; done\nexec nsenter -n -t %d sh -c \"$last\"\n",
			server.Process.Pid)
		rig.Must(r, os.WriteFile(filepath.Join(r.bin, "ssh"), []byte(ssh), 0o755))
		r.start(n.Prober, "trace --ssh 198.18.0.2 --remote-path rawlat -o", r.name, "--", redisClient).Expect(0)
	},
}

// payload is a command that sends some megabytes to the reflector.
const payload = "rawlat run 198.18.0.2 --layers tcp --sizes 64K --count 2000 --stamps none --wait block -o payload"

const redisClient = "redis-benchmark -h 198.18.0.2 -c 1 -t get -n 300 -q"

// redis returns a network with a redis server on the reflector.
func (r recorder) redis() (*rig.Net, *rig.Process) {
	n := rig.New(r, netlab.Switched, false)
	return n, rig.Start(r, n.Reflector, rig.Command(r, "redis-server --protected-mode no")).Await("Ready to accept")
}

// recorder runs the released program so that its files tell nothing of the machine's names.
type recorder struct {
	*testing.T
	bin, dir string // where "rawlat" is, and where it runs
	name     string // of what the recipe must leave in dir
}

const neutralHost = "node1"

func (r recorder) command(args ...string) *exec.Cmd {
	cmd := rig.Command(r, "sh")
	cmd.Args = append(cmd.Args, "-c", `hostname "$0" && exec rawlat "$@"`, neutralHost)
	cmd.Args = append(cmd.Args, strings.Fields(strings.Join(args, " "))...)
	cmd.Dir, cmd.Env = r.dir, append(cmd.Env, "PATH="+r.bin+":"+os.Getenv("PATH"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUTS}
	return cmd
}

func (r recorder) start(host *netlab.Host, args ...string) *rig.Process {
	return rig.Start(r, host, r.command(args...))
}

// network returns a switched network with servers on the reflector and the switch.
func (r recorder) network() *rig.Net {
	n := rig.New(r, netlab.Switched, false)
	r.start(n.Reflector, "serve").Await("Listening")
	r.start(n.Middle, "serve").Await("Listening")
	return n
}

func (r recorder) run(n *rig.Net, args ...string) *rig.Process {
	return r.start(n.Prober, append([]string{"run", n.ReflectorAddress.String(), "-o", r.name}, args...)...)
}

// endless returns a run that has written four rounds of many.
func (r recorder) endless() *rig.Process {
	p := r.run(r.network(), "--wait block --layers udp --count 2000 --rounds 100 --pause 1ms")
	r.awaitLines(5)
	return p
}

func (r recorder) awaitLines(count int) {
	rig.Eventually(r, "the first lines of "+r.name, func() bool {
		packed, _ := os.ReadFile(filepath.Join(r.dir, r.name))
		text, _ := unpack(packed)
		return bytes.Count(text, []byte("\n")) >= count
	})
}

// cluster returns servers at 198.18.0.1 and up, on port0 and up of two switches that "uplink" joins.
func (r recorder) cluster(onFirst, onSecond int) (hosts, switches []*netlab.Host) {
	newHost := func() *netlab.Host {
		host, err := netlab.NewHost()
		rig.Must(r, err)
		r.Cleanup(func() { _ = host.Close() })
		return host
	}
	switches = []*netlab.Host{newHost(), newHost()}
	rig.Must(r, netlab.Cable(switches[0], "uplink", switches[1], "uplink"))
	for i, size := range []int{onFirst, onSecond} {
		ports := []string{"uplink"}
		for range size {
			host, port := newHost(), fmt.Sprint("port", len(hosts))
			hosts, ports = append(hosts, host), append(ports, port)
			rig.Must(r, netlab.Cable(switches[i], port, host, "eth0"))
			rig.Must(r, host.Address("eth0", netip.MustParsePrefix(fmt.Sprintf("198.18.0.%d/24", len(hosts)))))
		}
		rig.Must(r, switches[i].Bridge("br0", ports...))
	}
	for _, host := range hosts {
		r.start(host, "serve").Await("Listening")
	}
	return hosts, switches
}

// delay holds up all that comes in on a port.
func (r recorder) delay(host *netlab.Host, port string, delay time.Duration) {
	injector, err := inject.New()
	rig.Must(r, err)
	r.Cleanup(func() { _ = injector.Close() })
	rig.Must(r, injector.Attach(host, port))
	rig.Must(r, injector.Set(inject.Delay{Fixed: delay}))
}

// drop loses one in 40 of the datagrams that come in on a port.
func (r recorder) drop(host *netlab.Host, port string) {
	for _, rule := range []string{
		"add table netdev t",
		"add chain netdev t c { type filter hook ingress device " + port + " priority 0 ; }",
		"add rule netdev t c meta l4proto udp numgen inc mod 40 == 0 drop",
	} {
		rig.Start(r, host, rig.Command(r, "nft", rule)).Expect(0)
	}
}

// keep copies what a recipe made to the test data, unless it names this machine or its folders.
func (r recorder) keep(target string) {
	machine, err := os.Hostname()
	rig.Must(r, err)
	made := filepath.Join(r.dir, r.name)
	rig.Must(r, filepath.WalkDir(made, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		packed, err := os.ReadFile(path)
		rig.Must(r, err)
		text, err := unpack(packed)
		rig.Must(r, err)
		for _, private := range []string{`"` + machine + `"`, os.TempDir() + "/", testenv.Module(), *toRecord} {
			if bytes.Contains(text, []byte(private)) {
				return fmt.Errorf("%s holds %s", path, private)
			}
		}
		copied := target + strings.TrimPrefix(path, made)
		rig.Must(r, os.MkdirAll(filepath.Dir(copied), 0o755))
		return os.WriteFile(copied, packed, 0o644)
	}))
}
