//go:build record

package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
)

// questions are asked of a release besides its help and the reports on its files. Their words are
// split at spaces, and an underscore stands for a space within one. A verdict on a measurement is
// far from its limit, so that a better analysis gives the same one.
var questions = []struct {
	output output
	status int
	line   string
}{
	{anyText, 0, "version"},
	{anyText, 0, "help run"},
	{anyText, 0, "completion bash"},
	{anyText, 0, "completion zsh"},
	{anyText, 0, "completion fish"},
	{anyText, 0, "completion powershell"},
	{anyText, 0, "compare run/direct run/switched"},
	{anyText, 0, "compare run/direct run/switched --switch --format markdown"},
	{anyText, 0, "check ../logs/latency.txt --link 100G"},

	{anyText, 0, "compare run/switched run/direct --fail-on-slower"},
	{anyText, 3, "compare run/direct run/switched --fail-on-slower"},

	{anyText, 1, "report absent.rawlat"},
	{anyText, 1, "report ../logs/latency.txt"},
	{anyText, 1, "export absent.rawlat"},
	{anyText, 1, "compare absent run/direct"},
	{anyText, 1, "check absent.txt"},
	{anyText, 1, "doctor no-such-link"},

	{anyText, 2, "no-such-command"},
	{anyText, 2, "version --no-such-flag"},
	{anyText, 2, "run"},
	{anyText, 2, "serve stray"},
	{anyText, 2, "lab --topology no-such-topology"},
	{anyText, 2, "mesh --count many"},
	{anyText, 2, "watch"},
	{anyText, 2, "report"},
	{anyText, 2, "trace"},
	{anyText, 2, "report run/via.rawlat --format no-such-format"},
	{anyText, 2, "compare run/direct"},
	{anyText, 2, "check"},
	{anyText, 2, "export run/via.rawlat --matrix latency"},

	{compareJSON, 0, "compare run/direct run/switched --json"},
	{compareJSON, 0, "compare run/via.rawlat run/lab.rawlat --json"},
	{compareJSON, 0, "compare run/long.rawlat run/via.rawlat --json"},
	{switchJSON, 0, "compare run/direct run/switched --switch --cable 3m --link 10G --json"},

	{logJSON, 0, "check ../logs/latency.txt --link 100G --transport tcp --cable 3m --hops 1 --json"},
	{logJSON, 3, "check ../logs/latency.txt --link 1G --transport tcp --json"},
	{logJSON, 3, "check ../logs/bandwidth.txt --link 1G --json"},
	{logJSON, 0, "check ../logs/table.txt --link 100G --unit us --json"},
	{logJSON, 0, "check ../logs/latency.txt --against run/default.rawlat --transport tcp --json"},
	{logJSON, 4, "check --claim 2us_half-rtt --size 64 --against run/default.rawlat --transport tcp --json"},
	{logJSON, 4, "check --claim 1ns_half-rtt --size 8 --link EDR --json"},

	{claimJSON, 0, "check run/direct --claim udp_p50_rtt_<=_1s --claim udp_stack_rtt_<=_1s --json"},
	{claimJSON, 0, "check run/lab.rawlat --claim roce-emu_p50_rtt_<=_1s --json"},
	{claimJSON, 3, "check run/direct run/switched --claim switch_<=_1us --json"},
	{claimJSON, 3, "check run/long.rawlat --claim udp_p50_rtt_<=_1ns --json"},
	{claimJSON, 4, "check run/via.rawlat --claim udp_p999_rtt_<=_1s --json"},
	{claimJSON, 4, "check run/via.rawlat --claim eth_p50_rtt_<=_1s --json"},

	{matrix, 0, "export mesh/faulty.rawlat --matrix latency"},
	{matrix, 0, "export mesh/faulty.rawlat --format gnuplot"},
	{matrix, 0, "export mesh/sizes.rawlat --matrix bandwidth"},
	{matrix, 0, "export mesh/sizes.rawlat --matrix latency --series tcp_64K --format gnuplot"},
}

// values has, for each flag that takes a value, one of every form that it reads. This is a flag's
// type as a user meets it: help shows only a placeholder, which is wording.
var values = map[string]string{
	"against": "run.rawlat", "cable": "30m", "claim": "1.2us_half-rtt", "convention": "half-rtt rtt",
	"count": "100 10k", "cpu": "0 0,2-3", "deadline": "10s 500ms", "device": "mlx5-0", "device-port": "1",
	"dscp": "0 46", "duration": "30s 1m", "expect": "eth0 eth0,eth1", "figure-format": "svg pdf,png",
	"figures": "figures", "format": "text markdown latex", "export format": "csv gnuplot", "gid-index": "0 3",
	"hops": "2", "hosts": "a,b node[01-16]", "html": "page.html", "inject": "switch=20us stack=1ms,userspace=5us " +
		"task=200us/10ms throttle=8ms/10ms stop=2ms/20ms",
	"inline": "0 236", "interface": "ib0 10.1.0.0/16", "json-file": "out.json", "label": "some_words",
	"layers": "eth,udp,tcp,handshake,verbs,roce-emu", "link": "100G EDR", "listen": "198.18.0.2:18700",
	"load": "1 0,1", "matrix": "latency bandwidth", "output": "out", "pairs": "1,2,4", "pause": "1ms",
	"operations": "all rc-send,ud-send,rc-write,rc-read,rc-fetch-add", "pcap": "out.pcapng", "peer": "tcp icmp stamp",
	"ports": "18701-18799", "rate": "500 10k,50k", "rdma-mtu": "256 512 1K 2K 4K", "remote-path": "rawlat",
	"rendezvous": "shared", "repeat": "5", "rounds": "20", "sample": "32", "series": "tcp_1M",
	"service-level": "0 15", "size": "8 1K", "sizes": "64,1K 16..4M", "stamps": "auto ebpf socket hardware none",
	"timeout": "20ms", "topology": "switched direct routed overlay", "traffic-class": "0 255",
	"transport": "tcp udp rdma bypass", "unit": "ns us ms s", "via": "router1 router1:18700", "wait": "spin block",
	"every": "1s", "flows": "16", "pkey": "0x8001", "port": "6379", "rank": "0 3", "mesh size": "4",
	"setup": "plain=true slow=tc_qdisc_show", "trace ssh": "root@node2", "verify": "node2 node2:18700",
}

func words(line string) []string {
	words := strings.Fields(line)
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], "_", " ")
	}
	return words
}

// interview returns all that is kept of what a release's program prints.
func interview(t *testing.T, p program, r release) (answers []answer) {
	ask := func(kind output, status int, args ...string) string {
		a := p.ask(t, r, kind, args...)
		if a.Status != status {
			t.Errorf("%v: exit status %d, want %d\n%s", a, a.Status, status, a.stderr)
		}
		if kind == anyText {
			a.Stdout = ""
		}
		answers = append(answers, a)
		return a.Stdout
	}
	for _, command := range parseHelp(ask(help, 0, "--help")).commands {
		// Flags are parsed before --help ends the program, so this line tries them all and runs nothing.
		everyFlag := []string{command}
		for _, flag := range parseHelp(ask(help, 0, command, "--help")).flags {
			forms, own := values[command+" "+flag.name]
			if !own {
				forms = values[flag.name]
			}
			if !flag.takesValue {
				forms = "false true"
			} else if forms == "" {
				t.Errorf("add %s --%s to values", command, flag.name)
			}
			for _, form := range words(forms) {
				everyFlag = append(everyFlag, "--"+flag.name+"="+form)
			}
		}
		ask(anyText, 0, everyFlag...)
	}
	for _, q := range questions {
		ask(q.output, q.status, words(q.line)...)
	}
	for _, folder := range folders {
		entries, err := os.ReadDir(filepath.Join(r.data(), folder.name))
		rig.Must(t, err)
		for _, entry := range entries {
			name := filepath.Join(folder.name, entry.Name())
			if entry.IsDir() {
				ask(folder.ofFolder, 0, "report", name, "--json")
				continue
			}
			ask(folder.ofFile, 0, "report", name, "--json")
			if folder.export != "" {
				ask(folder.export, 0, "export", name)
			}
		}
	}
	return answers
}

// folders says where each kind of result is kept, and what report and export print for it.
var folders = []struct {
	name                     string
	ofFile, ofFolder, export output
}{
	{"run", runJSON, filesJSON, runCSV},
	{"mesh", meshJSON, filesJSON, meshCSV},
	{"watch", watchJSON, watchJSON, ""},
	{"trace", traceJSON, traceJSON, traceCSV},
}
