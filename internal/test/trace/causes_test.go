package tracetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// plant makes a program slow in one way.
type plant struct {
	want string // the cause and its host
	// views lists the files from which the cause must show, besides both.
	views []string
	// prepare starts the server, and returns its port and the client's command.
	prepare func(p *pair) (port int, command string)
}

func pingPongWith(server, client string) func(*pair) (int, string) {
	return func(p *pair) (int, string) {
		p.compile("gcc", "netdb.h", "pingpong")
		p.serve(pingPort, "-b "+server)
		return pingPort, p.ping(pingPort, "-b "+client)
	}
}

// blockedRedis has another client, which no command traces, keep the server busy half of the time.
func blockedRedis(p *pair) (int, string) {
	// It runs ahead of the machine's other work, which would otherwise be the true cause of its slowest turns.
	// The command has another core, since on the server's it could not even ask while the server is busy.
	p.shell(nil, "taskset -pc 1 %[1]d; chrt --fifo --pid 1 %[1]d", p.startRedis().Process.Pid)
	cli := fmt.Sprintf("redis-cli -h %s -p %d", p.server, redisPort)
	p.start(p.Prober, `%s eval 'for i=1,100000 do redis.call("set", "k"..i, 1) end' 0`, cli).Expect(0)
	// It asks only while the command runs. At other times its own turns would be all that the server's trace holds.
	p.start(p.Prober, `sh -c 'while :; do until [ -e asking ]; do sleep 0.01; done; %s -r 3000 -i 0.02 keys "*none*" & `+
		`while [ -e asking ]; do sleep 0.01; done; kill $!; done'`, cli)
	return redisPort, "sh -c 'touch asking; taskset -c 0 " + cli + " -r 300 -i 0.001 get k1; rm asking'"
}

const onClient, onServer = "client.rawlat", "server.rawlat"

var plants = map[string]plant{
	"own-work":         {"turnaround reflector", []string{onServer}, pingPongWith("-d 40000000 -e 20", "-n 200")},
	"other-connection": {"other-connection reflector", []string{onServer}, blockedRedis},
	"Nagle-in-reply":   {"nagle reflector", []string{onClient, onServer}, pingPongWith("-N -w 0", "-n 15")},
	"Nagle-in-request": {"nagle prober", []string{onClient, onServer}, pingPongWith("", "-N -w 0 -n 15")},
	// The messages are so long that one wait for a CPU does not outlast them.
	"receive-window": {"receive-window", []string{onClient, onServer},
		pingPongWith("-B 8192 -s 1000000", "-B 8192 -s 1000000 -n 15")},
	"pause": {"sender-pause reflector", []string{onServer}, pingPongWith("-w 20000000", "-n 25")},
}

func TestThePlantedCauseIsNamedFirst(t *testing.T) {
	for name, plant := range plants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, false)
			port, command := plant.prepare(p)
			p.both(port, "%s", command)
			for _, files := range append(plant.views, onClient+" "+onServer) {
				if r := p.report(files); !strings.HasPrefix(r.firstCause(), plant.want) {
					t.Errorf("%s: %+v", files, r.Causes)
				}
			}
			p.start(nil, "rawlat report %s %s", onClient, onServer).Expect(0, "What the turns waited for",
				"What to try")
		})
	}
}

// The window of a connection that fills a slow link is full too, and a larger one would not help.
func TestASlowLinkIsNoFaultOfTheProgram(t *testing.T) {
	t.Parallel()
	p := newPair(t, false)
	p.startNginx()
	p.write("large", strings.Repeat("x", 300_000))
	p.shell(p.Middle, "tc qdisc replace dev %s root tbf rate 50mbit burst 10k limit 1m", netlab.ProberPort)
	_, r := p.both(httpPort, "curl -sSf --noproxy '*' -o /dev/null 'http://%s:%d/large?[1-20]'", p.server, httpPort)
	if s := r.joined(t, 20); r.firstCause() != "transfer reflector" || s.Bandwidth > 50e6 || s.Bandwidth == 0 {
		t.Errorf("%v bit/s; %+v", s.Bandwidth, r.Causes)
	}
	for _, file := range []string{onClient, onServer} {
		if alone := p.report(file); alone.busiest(t).Bandwidth != 0 || alone.firstCause() != "transfer reflector" {
			t.Errorf("%s: %v bit/s; %+v", file, alone.Series[0].Bandwidth, alone.Causes)
		}
	}
}

func TestExplainKnowsTheProgramsOwnCauses(t *testing.T) {
	testenv.Slow(t)
	for name, prepare := range map[string]func(*pair) (int, string){
		// The slowest 1% are a dozen turns. Their sleeps outlast the stalls of a busy virtual machine.
		"own-work":         pingPongWith("-d 200000000 -e 80", "-n 1200"),
		"other-connection": blockedRedis,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, false)
			port, command := prepare(p)
			command = strings.Replace(command, "-r 300 -i 0.001", "-r 1500 -i 0.0002", 1)
			server := p.start(p.Reflector, "rawlat trace --explain --port %d -o %s", port, onServer).Await("Tracing")
			p.start(p.Prober, "rawlat trace --explain -o %s -- %s", onClient, command).Expect(0)
			finish(server)
			causes := p.report(onClient + " " + onServer).busiest(t).Causes
			planted := slices.IndexFunc(causes, func(c cause) bool { return c.Cause+" "+c.Host == plants[name].want })
			tracer := slices.IndexFunc(causes, func(c cause) bool { return c.Name == "rawlat" })
			if planted < 0 || tracer >= 0 && tracer < planted || causes[0].Cause != "task" && planted != 0 {
				t.Errorf("%+v in:\n%s", causes, p.start(nil, "rawlat report %s %s", onClient, onServer).Expect(0).Out())
			}
		})
	}
}
