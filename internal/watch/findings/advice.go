package findings

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

func setting(parts []Part, name string) string {
	for _, part := range parts {
		if value := part.Settings[name]; value != "" {
			return value
		}
	}
	return ""
}

// hasUnseenRanks reports whether a launcher was watched and may have started ranks on other hosts.
func (j *Job) hasUnseenRanks() bool {
	if j.Size > 1 || len(j.Hosts) != 1 {
		return false
	}
	h := j.Hosts[0]
	launched := slices.ContainsFunc(h.Processes, func(p record.Process) bool { return p.Launcher })
	return launched && h.localRanks() < max(1, h.parts[0].WorldSize)
}

func (j *Job) warnOfCoverage(parts []Part) {
	for _, part := range parts {
		if part.NoEBPF != "" {
			j.Warnf(notice.UDPUncounted, "eBPF was not used, so UDP is not counted: %s", part.NoEBPF)
		}
	}
	if j.hasUnseenRanks() {
		j.Warnf(notice.RanksUnwatched,
			"only the ranks on this host were watched. To see them all, put watch after the launcher: "+
				"mpirun rawlat watch -- APP")
	} else if slices.ContainsFunc(j.Hosts, func(h *Host) bool {
		return slices.ContainsFunc(h.Processes, func(p record.Process) bool { return p.Remote })
	}) {
		j.Warnf(notice.OtherNamespace,
			"part of the job ran in another network namespace, whose traffic is not counted: start watch in there")
	}
}

// Advice is an option for the launcher, and why to pass it.
type Advice struct {
	Code   record.Code `json:"code"`
	Reason string      `json:"reason"`
	Option string      `json:"option"`
}

// advise names the option that makes the MPI library do what the user asked of it.
func (j *Job) advise(parts []Part) {
	var by launcher.Name
	if rank := parts[0].Rank; rank != nil {
		by = launcher.Name(rank.Launcher)
	}
	if setting(parts, "OMPI_COMM_WORLD_SIZE") != "" {
		by = launcher.OpenMPI
	}
	switch {
	case by == launcher.OpenMPI:
		j.adviseOpenMPI(parts, by)
	case strings.HasPrefix(parts[0].Library, "Open MPI"):
		j.adviseOpenMPI(parts, by)
		if a := j.Advice; a != nil && a.Code != notice.RanksOnOneHost {
			a.Reason, a.Option = a.Reason+", set in the environment", asEnvironment(a.Option)
		}
	case parts[0].Rank != nil && j.Verdict == Unexpected:
		j.adviseOthers(by)
	}
}

// asEnvironment writes options of Open MPI's mpirun as the variables that any launcher passes on.
func asEnvironment(options string) string {
	options = regexp.MustCompile(`--mca (\S+) `).ReplaceAllString(options, "OMPI_MCA_$1=")
	return strings.ReplaceAll(options, " -x ", " ")
}

// spreadRanks is the advice for ranks on one host that were meant to cross a link, or nil for an unknown launcher.
func spreadRanks(by launcher.Name, link string) *Advice {
	option := map[launcher.Name]string{
		launcher.OpenMPI: "--map-by node --host HOST1,HOST2",
		launcher.MPICH:   "-ppn 1 -hosts HOST1,HOST2",
		launcher.Slurm:   "--nodes=2 --distribution=cyclic",
	}[by]
	if option == "" {
		return nil
	}
	return &Advice{notice.RanksOnOneHost,
		"Ranks on one host never cross " + link + ", whatever the options. To put them on different hosts", option}
}

// adviseOthers is for the MPICH family, which leaves the choice of link to UCX or libfabric.
func (j *Job) adviseOthers(by launcher.Name) {
	const inEnvironment = "If this MPI runs on UCX or libfabric, as MPICH does, choose the link in the environment"
	wanted := strings.Join(j.Expect, ",")
	overTCP := func(transports string) string {
		return "UCX_TLS=" + transports + " UCX_NET_DEVICES=" + wanted + " FI_PROVIDER=tcp FI_TCP_IFACE=" + j.Expect[0]
	}
	switch {
	case j.Payload.SharedMemory && j.isLoopback(wanted):
		j.Advice = &Advice{notice.PrefersMemory,
			"Ranks on one host prefer shared memory. For TCP on " + wanted + ", set in MPICH's environment",
			"MPIR_CVAR_NOLOCAL=1 " + overTCP("tcp,self")}
	case j.staysOnOneHost():
		j.Advice = spreadRanks(by, wanted)
	case !j.expectsInterfaces():
		j.Advice = &Advice{notice.FellBackFromRDMA,
			"If this MPI runs on UCX, as MPICH can, choose the transport and the device in the environment",
			"UCX_TLS=" + j.withMemory("ib,self") + " UCX_NET_DEVICES=" + strings.Join(j.Expect, ":1,") + ":1"}
	default:
		j.Advice = &Advice{notice.LibraryChoseLink, inEnvironment, overTCP(j.withMemory("tcp,self"))}
	}
}

// withMemory adds shared memory to a list of UCX's transports, unless UCX would then use it between the hosts too.
func (j *Job) withMemory(transports string) string {
	if j.onOneKernel() {
		return transports
	}
	return transports + ",sm"
}

func (j *Job) adviseOpenMPI(parts []Part, by launcher.Name) {
	include := setting(parts, "OMPI_MCA_btl_tcp_if_include")
	btl := setting(parts, "OMPI_MCA_btl")
	chose := include != "" || btl != "" || setting(parts, "OMPI_MCA_btl_tcp_if_exclude") != ""
	pml := setting(parts, "OMPI_MCA_pml")
	// UCX's own manual says to ask for it and to exclude btls.
	wantsPML := pml != "" && !strings.HasPrefix(pml, "^") && include == "" && strings.HasPrefix(btl, "^")
	wantsRDMA := len(j.Expect) > 0 && !j.expectsInterfaces()
	if i := slices.IndexFunc(parts, func(p Part) bool { return p.PML != "" }); i >= 0 {
		pml = parts[i].PML
	}
	overRDMA := slices.ContainsFunc(j.Payload.Paths, func(p Path) bool { return p.Link.RDMA })
	wanted := include
	if j.Verdict == Unexpected && j.expectsInterfaces() {
		wanted = strings.Join(j.Expect, ",")
	}
	wantsLoopback := j.isLoopback(wanted)
	switch {
	case chose && !wantsPML && !wantsRDMA && (pml == "ucx" || pml == "cm"):
		j.Advice = &Advice{notice.PMLIgnoresBTL,
			"Open MPI used pml " + pml + ", which ignores every btl option. To make them count", "--mca pml ob1"}
	case wantsLoopback && j.Payload.SharedMemory:
		j.Advice = &Advice{notice.PrefersMemory, "Ranks on one host prefer shared memory. For TCP on " + wanted,
			"--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include " + wanted}
	case wantsLoopback && j.onlyLoopback(): // as chosen
	case j.staysOnOneHost() && (wanted != "" || j.Verdict == Unexpected):
		j.Advice = spreadRanks(by, cmp.Or(strings.Join(j.Expect, ","), wanted))
	case wanted != "" && !wantsRDMA && (overRDMA || j.Verdict == Unexpected && j.expectsInterfaces()):
		j.Advice = &Advice{notice.LibraryChoseLink,
			"Open MPI chooses transports and links without regard to host names. For TCP on " + wanted + " alone",
			"--mca pml ob1 --mca btl tcp,self,vader --mca btl_tcp_if_include " + wanted}
	case j.Verdict == Unexpected && wantsRDMA:
		j.Advice = &Advice{notice.FellBackFromRDMA,
			"Open MPI falls back to what works. To make it use port 1 of " + j.Expect[0] + " or fail",
			"--mca pml ucx -x UCX_NET_DEVICES=" + j.Expect[0] + ":1"}
	case include == "" && j.Verdict != Expected && j.tcpLinks() > 1:
		j.Advice = &Advice{notice.SpreadOverLinks, "Open MPI spreads TCP over every link that it finds. To keep to one",
			"--mca btl_tcp_if_include " + j.Payload.Paths[0].Via}
	}
}

func (j *Job) expectsInterfaces() bool {
	return len(j.Expect) > 0 && !slices.ContainsFunc(j.Hosts, func(h *Host) bool { return h.Link(j.Expect[0]).RDMA })
}

func (j *Job) isLoopback(name string) bool {
	return slices.ContainsFunc(j.Hosts, func(h *Host) bool { return h.Link(name).Loopback })
}

// staysOnOneHost is false for containers that share memory, which other options can keep to a link.
func (j *Job) staysOnOneHost() bool {
	return j.Payload.SharedMemory && len(j.common) == 0 || j.onlyLoopback()
}

func (j *Job) onlyLoopback() bool {
	return len(j.Payload.Paths) == 1 && j.Payload.Paths[0].Link.Loopback
}

func (j *Job) tcpLinks() (count int) {
	for _, path := range j.Payload.Paths {
		if !path.Link.Loopback && !path.Link.RDMA {
			count++
		}
	}
	return count
}

func processName(p record.Process) string {
	if p.Rank != nil {
		return "rank " + strconv.Itoa(*p.Rank)
	}
	return p.Name + " (" + strconv.Itoa(p.PID) + ")"
}
