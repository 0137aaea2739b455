package findings

import (
	"slices"
	"strconv"
	"strings"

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
	if setting(parts, "OMPI_COMM_WORLD_SIZE") == "" {
		if parts[0].Rank != nil && j.Verdict == Unexpected && j.expectsInterfaces() && !j.Payload.SharedMemory {
			j.Advice = &Advice{notice.LibraryChoseLink,
				"If this MPI runs on UCX, as MPICH can, choose the link in the environment",
				"UCX_TLS=tcp,self,sm UCX_NET_DEVICES=" + strings.Join(j.Expect, ",")}
		}
		return
	}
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
	wantsLoopback := slices.ContainsFunc(j.Hosts, func(h *Host) bool { return h.Link(wanted).Loopback })
	switch {
	case chose && !wantsPML && !wantsRDMA && (pml == "ucx" || pml == "cm"):
		j.Advice = &Advice{notice.PMLIgnoresBTL,
			"Open MPI used pml " + pml + ", which ignores every btl option. To make them count", "--mca pml ob1"}
	case wantsLoopback && j.Payload.SharedMemory:
		j.Advice = &Advice{notice.PrefersMemory, "Ranks on one host prefer shared memory. For TCP on " + wanted,
			"--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include " + wanted}
	case wantsLoopback && j.onlyLoopback(): // as chosen
	case wanted != "" && (j.Payload.SharedMemory || j.onlyLoopback()):
		j.Advice = &Advice{notice.RanksOnOneHost,
			"Ranks on one host never cross " + wanted + ", whatever the options. To put them on different hosts",
			"--map-by node --host HOST1,HOST2"}
	case wanted != "" && !wantsRDMA && (overRDMA || j.Verdict == Unexpected && j.expectsInterfaces()):
		j.Advice = &Advice{notice.LibraryChoseLink,
			"Open MPI chooses transports and links without regard to host names. For TCP on " + wanted + " alone",
			"--mca pml ob1 --mca btl tcp,self,vader --mca btl_tcp_if_include " + wanted}
	case j.Verdict == Unexpected && wantsRDMA && !j.Payload.SharedMemory:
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
