package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/control/shell"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Perftest says how to run ib_send_lat. A rawlat server starts no program, so its far end needs another way.
type Perftest struct {
	Program string // "" is ib_send_lat in the PATH
	SSH     string // the far host as ssh takes it, or ""
	Host    string // the far host as it was dialled, or "" for the address that it reports, which NAT would make another's
}

const (
	perftestPort  = "18800" // the first after rawlat's own
	perftestLimit = 20 * time.Second
	// On an adapter, this much of a round trip may be rawlat's loop and its reading of the message.
	ownCost analysis.Nanos = 500
)

// arguments puts one end of ib_send_lat where that end of the series ran.
func arguments(s *analysis.Series, role record.Role, count int) []string {
	end := s.RDMA[role]
	args := []string{
		"-F", "-p", perftestPort, "-d", end.Device, "-i", fmt.Sprint(end.Port), "-m", strconv.Itoa(int(end.MTU)),
		"-s", strconv.Itoa(int(s.Size)), "-n", strconv.Itoa(count), "-S", fmt.Sprint(end.ServiceLevel),
	}
	if end.InfiniBand {
		args = append(args, "--pkey_index", strconv.Itoa(end.PartitionIndex))
	} else {
		args = append(args, "-x", strconv.Itoa(end.GIDIndex))
	}
	if end.TrafficClass != 0 {
		args = append(args, "--tclass", fmt.Sprint(end.TrafficClass))
	}
	if s.Conditions.Operation == "ud-send" {
		args = append(args, "-c", "UD")
	}
	if s.Conditions.Wait == record.Block {
		args = append(args, "-e")
	}
	return args
}

// command returns the line of one end, pinned as rawlat's was.
func command(program string, s *analysis.Series, role record.Role, count int) []string {
	line := append([]string{program}, arguments(s, role, count)...)
	if cpus := s.RDMA[role].CPUs; len(cpus) > 0 {
		return append([]string{"taskset", "-c", host.FormatCPUs(cpus)}, line...)
	}
	return line
}

// perftest holds the median of verbs' first SEND against twice that of ib_send_lat on the same ports.
func (v *verifier) perftest(ctx context.Context, first *analysis.Summary) []Check {
	c := Check{Name: "perftest", Subject: "verbs"}
	isSend := func(s *analysis.Series) bool {
		return s.Layer == record.Verbs && strings.HasSuffix(string(s.Conditions.Operation), "-send")
	}
	program := v.Path.Perftest.Program
	if program == "" {
		program = "ib_send_lat"
	}
	if _, err := exec.LookPath(program); !slices.ContainsFunc(first.Series, isSend) {
		return []Check{c.skip("verbs did not run")}
	} else if err != nil {
		return []Check{c.skip("ib_send_lat is not installed: it is in the package perftest")}
	} else if privilege.Raised() {
		return []Check{c.skip("a copy of rawlat with capabilities starts no other program")}
	}
	plan := v.only(record.Verbs)
	plan.Stamps, plan.Required = record.SourceNone, false
	run, err := v.measure(ctx, plan)
	if err != nil || !slices.ContainsFunc(run.Series, isSend) {
		return []Check{c.skip("verbs did not run again: %v", err)}
	}
	s := run.Series[slices.IndexFunc(run.Series, isSend)]
	c.Subject = s.Name
	theirs, err := v.runPerftest(ctx, program, run, s)
	ours := s.RTT.At(analysis.P50)
	if err != nil {
		return []Check{c.skip("%v", err)}
	}
	return []Check{c.judge(near(ours.Value, theirs, tolerance*theirs+ownCost),
		"the median round trip is %s, against %s by ib_send_lat (twice what it prints)", show(ours.Value), show(theirs))}
}

func (v *verifier) runPerftest(ctx context.Context, program string, run *analysis.Summary, s *analysis.Series) (analysis.Nanos, error) {
	ctx, cancel := context.WithTimeout(ctx, perftestLimit)
	defer cancel()
	own, far := run.Header.Host(record.Prober), run.Header.Host(record.Reflector)
	// The count is fixed, as a server that the user has started must have the same.
	const count = 1000
	serverLine := command(program, s, record.Reflector, count)
	clientLine := append(command(program, s, record.Prober, count), cmp.Or(v.Path.Perftest.Host, far.Path.Address.String()))
	if far.Path.Address.Is6() {
		serverLine, clientLine = append(serverLine, "--ipv6-addr"), append(clientLine, "--ipv6-addr")
	}
	var server *process.Far
	var err error
	switch login := v.Path.Perftest.SSH; {
	case login != "":
		// Ending ssh does not end what it started.
		limited := append([]string{"timeout", fmt.Sprint(perftestLimit.Seconds())}, serverLine...)
		server, err = process.Remote{Login: login}.Run("ib_send_lat", limited...)
	case own.BootID == far.BootID && own.Path.Loopback:
		server, err = process.Start("ib_send_lat", exec.Command(serverLine[0], serverLine[1:]...), (*exec.Cmd).Start)
	}
	if err != nil {
		return 0, err
	}
	var serverSaid bytes.Buffer
	var serverFailure error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if server != nil {
			defer context.AfterFunc(ctx, server.Kill)()
			_, _ = serverSaid.ReadFrom(server.Output)
			failure := server.Stop()
			if ctx.Err() == nil {
				serverFailure = failure
			}
			serverSaid.WriteString(server.Said())
		}
	}()
	// The client fails at once while nobody listens, and a test of the port would use the server up.
	var said []byte
	for last := false; !last; {
		select {
		case <-ended:
			last = true
		case <-time.After(300 * time.Millisecond):
		}
		said, _ = exec.CommandContext(ctx, clientLine[0], clientLine[1:]...).CombinedOutput()
		last = last || !bytes.Contains(said, []byte("Couldn't connect"))
	}
	cancel()
	<-ended
	v.Report.Perftest = append(v.Report.Perftest, fmt.Sprintf("$ %s\n%.8000s\n$ %s\n%.8000s",
		shell.Join(serverLine), &serverSaid, shell.Join(clientLine), said))
	log, err := benchlog.Read(bytes.NewReader(said), benchlog.Options{})
	switch {
	case err == nil && len(log.Runs[0].Points) > 0 && log.Runs[0].Convention == benchlog.HalfRTT:
		return analysis.Nanos(2 * log.Runs[0].Points[0].Time.Value), nil
	case server == nil:
		return 0, fmt.Errorf("add --ssh, or first start this on %s: %s", far.Name, shell.Join(serverLine))
	case serverFailure != nil:
		return 0, serverFailure
	}
	return 0, errors.New("ib_send_lat gave no figure; the file has what it printed")
}
