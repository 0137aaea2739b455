// Package stages tests --stages on the real program, against what administrators really put in a host.
package stages

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// plant is something in the reflector that every exchange has to pass.
type plant struct {
	name  string
	stage stage.Name
	// function is among the stage's largest, and the host's fact then has the value.
	function, fact, value string
	put                   func(testing.TB, *rig.Net) (remove func())
}

var plants = []plant{
	{"firewall", stage.Netfilter, "nft_do_chain", "firewall rules", "about 500", func(t testing.TB, n *rig.Net) func() {
		return firewall(t, n, numbered("ip saddr 192.0.2.1 udp dport %d drop\n", 500))
	}},
	{"conntrack", stage.Conntrack, "conntrack", "conntrack", "on", func(t testing.TB, n *rig.Net) func() {
		return firewall(t, n, "ct state invalid counter\n")
	}},
	{"ipsec", stage.XFRM, "xfrm", "IPsec policies", "about 500", func(t testing.TB, n *rig.Net) func() {
		policies := numbered("xfrm policy add src 0.0.0.0/0 dst 0.0.0.0/0 proto sctp dport %d dir in action block\n",
			500)
		n.Shell(n.Reflector, "ip -batch "+fileWith(t, policies))
		return func() { n.Shell(n.Reflector, "ip xfrm policy flush") }
	}},
	{"tc", stage.TC, "rawlat_delay [bpf]", "tc programs", "rawlat_delay into lab0",
		func(t testing.TB, n *rig.Net) func() {
			injector, err := inject.New()
			rig.Must(t, err)
			rig.Must(t, injector.Set(inject.Delay{Fixed: 3 * time.Microsecond}))
			rig.Must(t, injector.Attach(n.Reflector, netlab.HostInterface))
			return func() { rig.Must(t, injector.Close()) }
		}},
	{"tcpdump", stage.Tap, "", "packet taps", "1", func(t testing.TB, n *rig.Net) func() {
		tcpdump := rig.Command(t, "tcpdump -p -n -Z root -w /dev/null -i", netlab.HostInterface)
		return rig.Start(t, n.Reflector, tcpdump).Await("listening on").Kill
	}},
}

func numbered(format string, count int) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, format, 1000+i)
	}
	return lines.String()
}

func fileWith(t testing.TB, content string) string {
	path := filepath.Join(rig.OpenDir(t), "plant")
	rig.Must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func firewall(t testing.TB, n *rig.Net, rules string) (remove func()) {
	table := "table ip plant { chain input { type filter hook input priority 0;\n" + rules + "}\n}\n"
	n.Shell(n.Reflector, "nft -f "+fileWith(t, table))
	return func() { n.Shell(n.Reflector, "nft delete table ip plant") }
}

// with measures while the plant is in place.
func (p plant) with(t testing.TB, n *rig.Net, args string) *analysis.Summary {
	defer p.put(t, n)()
	return n.Measure(args)
}
