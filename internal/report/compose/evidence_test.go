package compose

import (
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func ticketOf(command string, runs ...*analysis.Summary) string {
	var d document.Document
	AddEvidence(&d, strings.Fields(command), time.Now(), Evidence{"runs", runs})
	return document.Markdown([]document.Document{d}, false)
}

func TestATicketOfMPINamesWhatItDependsOn(t *testing.T) {
	run := runWith(t, 1, func(run *synth.Run) { run.Header.Command = []string{"rawlat", "run", "--mpi"} })
	rank := record.MPIRank{Launcher: "Open MPI", Library: record.Library{Version: "Open MPI v4.1.4"}}
	rank.Watch.Settings = map[string]string{"OMPI_MCA_btl": "tcp,self", "OMPI_COMM_WORLD_SIZE": "2"}
	run.Header.MPI = []record.MPIRank{rank, rank}
	run.Series[0].Carriage = &analysis.Carriage{CarriedBy: []analysis.Carrier{{Via: "eth1", Layer: new(record.TCP)}}}
	mustSay(t, ticketOf("rawlat check runs", run), "Open MPI v4.1.4", "TCP on eth1", "# For LAUNCHER write",
		"on node1 and node2. This run's launcher: Open MPI.", "# Each rank had OMPI_MCA_btl=tcp,self",
		"LAUNCHER rawlat run --mpi")
}

func TestATicketSaysWhatToFillIn(t *testing.T) {
	run := runWith(t, 1, func(run *synth.Run) { run.Header.Command = []string{"rawlat", "run", "--setup=a=true"} })
	mustSay(t, ticketOf("rawlat check runs", run), "# Write each set-up's command", "--setup=a=...")
	mustSay(t, ticketOf("rawlat check - --link 10G"), "standard input", "rawlat check - --link 10G <FILE")
	mustSay(t, ticketOf("rawlat check /dev/fd/63 --link 10G"), "a pipe", "rawlat check FILE --link 10G")
	if got := ticketOf("rawlat check osu.txt"); strings.Contains(got, "FILE") {
		t.Errorf("there is nothing to fill in, but:\n%s", got)
	}
}

func TestALaunchedMeshNeedsItsLauncherAgain(t *testing.T) {
	nodes := []record.Node{{Host: record.Host{Name: "n1"}}, {Host: record.Host{Name: "n2"}}}
	h := record.Header{Command: []string{"rawlat", "mesh"}, Mesh: &record.Mesh{Launcher: "srun", Nodes: nodes}}
	mustSay(t, commandOf(&h), "2 ranks, on n1, n2. This run's launcher: srun.", "LAUNCHER rawlat mesh")
}
