package tracetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

const redisPort, httpPort, tlsPort, h2Port, pingPort = 7379, 7080, 7443, 7082, 7000

// workload starts a program's server, and returns what traces some turns of it. That gives the program's
// own median too.
type workload func(p *pair) func(turns int) (r result, own float64)

var workloads = []struct {
	name string
	workload
}{
	{"redis", redis("-c 1")},
	{"redis-50-connections", redis("-c 50")},
	{"curl", curl("http", httpPort, "small")},
	{"curl-100KB", curl("http", httpPort, "large")},
	{"curl-TLS", curl("https", tlsPort, "small")},
	{"curl-TLS-100KB", curl("https", tlsPort, "large")},
	{"OpenMPI",
		mpi("openmpi", "-H %[1]s,%[2]s --mca plm_rsh_agent %[3]s --bind-to none --mca pml ob1 --mca btl tcp,self")},
	{"MPICH", mpi("mpich", "-hosts %[1]s,%[2]s -launcher rsh -launcher-exec %[3]s -iface lab0 -genv UCX_TLS tcp,self "+
		"-genv UCX_NET_DEVICES lab0")},
}

func (p *pair) startRedis() *rig.Process {
	testenv.Program(p.t, "redis-server")
	return p.start(p.Reflector,
		`%sredis-server --port %d --save "" --protected-mode no --maxclients 10100 --tcp-backlog 4096`,
		p.core(p.Reflector), redisPort).Await("Ready to accept")
}

func (p *pair) redisBenchmark(flags string) string {
	return fmt.Sprintf("redis-benchmark -h %s -p %d --csv %s", p.server, redisPort, flags)
}

// redisFigure returns a column of redis-benchmark's last line.
func redisFigure(t testing.TB, client *rig.Process, column int) float64 {
	lines := strings.Fields(client.Out())
	return number(t, strings.Split(lines[len(lines)-1], ",")[column])
}

func redis(flags string) workload {
	return func(p *pair) func(int) (result, float64) {
		p.startRedis()
		return func(turns int) (result, float64) {
			client, r := p.both(redisPort, "%s -t get -n %d", p.redisBenchmark(flags), turns)
			return r, 1e6 * redisFigure(p.t, client, 4)
		}
	}
}

func (p *pair) makeCertificate() {
	testenv.Program(p.t, "curl")
	p.start(nil, "%s req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert",
		testenv.Program(p.t, "openssl")).Expect(0)
}

func (p *pair) startNginx() {
	testenv.Program(p.t, "nginx")
	p.makeCertificate()
	p.write("small", strings.Repeat("x", 100))
	p.write("large", strings.Repeat("x", 100_000))
	p.write("nginx.conf", fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}
		http { access_log off; sendfile on; keepalive_requests 1000000; ssl_protocols TLSv1.3;
			client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
			server { listen %d; listen %d ssl; listen %d http2; ssl_certificate cert; ssl_certificate_key key; root .; } }`,
		httpPort, tlsPort, h2Port))
	p.start(p.Reflector, "%snginx -e stderr -p %s -c nginx.conf", p.core(p.Reflector), p.dir).Await("getrlimit")
}

func curl(scheme string, port int, file string) workload {
	return func(p *pair) func(int) (result, float64) {
		p.startNginx()
		return func(turns int) (result, float64) {
			client, r := p.both(port,
				`curl -sSfk --noproxy '*' -o /dev/null -w '%%{time_pretransfer} %%{time_total}\n' '%s://%s:%d/%s?[1-%d]' >times`,
				scheme, p.server, port, file, turns)
			client.Expect(0)
			var times []float64
			for line := range strings.Lines(p.start(nil, "cat times").Expect(0).Out()) {
				before, total, _ := strings.Cut(line, " ")
				times = append(times, 1e9*(number(p.t, total)-number(p.t, before)))
			}
			return r, target.Median(times)
		}
	}
}

func mpi(flavour, options string) workload {
	return func(p *pair) func(int) (result, float64) {
		testenv.Program(p.t, "mpirun."+flavour)
		p.compile("mpicc."+flavour, "mpi.h", "mpi")
		// The launcher reaches either host through this, in the place of ssh.
		near, far := p.start(p.Prober, "sleep 600").Process.Pid, p.start(p.Reflector, "sleep 600").Process.Pid
		agent := p.write("agent", fmt.Sprintf("#!/bin/sh\nwhile [ \"${1#-}\" != \"$1\" ]; do shift; done\n"+
			"pid=%d; [ $1 = %s ] && pid=%d; shift\nexec nsenter -t $pid -n unshare -um sh -c \"hostname host$pid; "+
			"mount -t sysfs sys /sys; $*\"\n", near, p.server, far))
		p.write("rank",
			fmt.Sprintf("#!/bin/sh\n[ $OMPI_COMM_WORLD_RANK$PMI_RANK = 0 ] && exec %s./mpi $1\nexec %s./mpi $1\n",
				p.core(p.Prober), p.core(p.Reflector)))
		return func(turns int) (result, float64) {
			job := p.start(nil, "./agent here mpirun.%s -np 2 %s %s trace -o ranks --force -- ./rank %d",
				flavour, fmt.Sprintf(options, p.ProberAddress, p.server, agent), testenv.Binary(p.t), turns).Expect(0)
			return p.report("ranks"), number(p.t, job.Out())
		}
	}
}

func TestRealProgramsAreJoined(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			if t.Parallel(); w.name != "redis" && w.name != "curl-TLS-100KB" {
				testenv.Slow(t)
			}
			const turns = 1000
			r, own := w.workload(newPair(t, false))(turns)
			s := r.joined(t, turns)
			// A turn lies within the program's own timing, but for curl's, which starts after the send.
			// How close it comes is for the benchmark.
			if s.RTT.P50 > 1.25*own+8e3 && !strings.HasPrefix(w.name, "curl") {
				t.Errorf("p50 is %.0f ns, and the program's own %.0f", s.RTT.P50, own)
			}
			if large := strings.HasSuffix(w.name, "KB"); large != (s.Size >= 100_000) || large &&
				s.Components["transfer"].P50 <= 0 {
				t.Errorf("size %d, transfer %+v", s.Size, s.Components["transfer"])
			}
		})
	}
}

var pipelines = map[string]func(*pair) result{
	"HTTP2": func(p *pair) result {
		p.startNginx()
		_, r := p.both(h2Port, "%s -n 2000 -c 1 -m 10 http://%s:%d/large", testenv.Program(p.t, "h2load"), p.server,
			h2Port)
		return r
	},
	"HTTP2-small": func(p *pair) result {
		p.startNginx()
		_, r := p.both(h2Port, "%s -n 5000 -c 1 -m 10 http://%s:%d/small", testenv.Program(p.t, "h2load"), p.server,
			h2Port)
		return r
	},
	// The client alone would take this one for clean, with half its true round trip.
	"two-in-flight": func(p *pair) result {
		p.compile("gcc", "netdb.h", "pingpong")
		p.serve(pingPort, "-b -d 200000")
		_, r := p.both(pingPort, "%s", p.ping(pingPort, "-b -f 2 -n 500"))
		return r
	},
	"redis": func(p *pair) result {
		p.startRedis()
		_, r := p.both(redisPort, "%s", p.redisBenchmark("-c 1 -t set -P 64 -d 4000 -n 12800"))
		return r
	},
}

func (r result) refused() bool { return r.has(notice.Pipelined) && len(r.Series) == 0 }

func TestPipelinesAreRefused(t *testing.T) {
	for _, name := range []string{"HTTP2", "redis", "two-in-flight"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if r := pipelines[name](newPair(t, false)); !r.refused() || r.Connections[0].Refused != "pipelined" {
				t.Errorf("not refused:\n%s", r.text)
			}
		})
	}
}

func TestAConnectionForEachRequest(t *testing.T) {
	t.Parallel()
	p := newPair(t, false)
	p.startNginx()
	_, r := p.both(httpPort, "curl -sSf --noproxy '*' -H 'Connection: close' -o /dev/null 'http://%s:%d/small?[1-200]'",
		p.server, httpPort)
	if s := r.joined(t, 200); !strings.Contains(s.Name, "first") || r.ConnectionCount != 200 {
		t.Errorf("%s, of %d connections", s.Name, r.ConnectionCount)
	}
}
