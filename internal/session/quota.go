package session

import (
	"slices"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// heedQuotas has both ends block where spinning would spend either's CPU quota.
// The thread would then stand still for most of every period, and that would pass for latency.
func (s *session) heedQuotas(far record.Host) {
	own, threads := s.local.host, slices.Max(s.plan.Pairs)
	if far.BootID == own.BootID && far.CPUQuota == own.CPUQuota {
		threads *= 2 // they may be in one cgroup
	}
	asked := s.plan.Wait
	for _, h := range []record.Host{own, far} {
		const has = "%s %s has a CPU quota of %s"
		switch cores := units.Cores(h.CPUQuota); {
		case h.CPUQuota == 0:
		case asked == record.Block || !host.StopsSpinning(h.CPUQuota, threads):
			s.header.Notef(notice.CPUQuota, "The "+has+".", h.Role, h.Name, cores)
		case asked == record.Spin:
			s.header.Warnf(notice.CPUQuota, "the "+has+", which spinning spends, so the figures include standing still: leave out --wait spin",
				h.Role, h.Name, cores)
		default:
			s.plan.Wait = record.Block
			s.header.Warnf(notice.CPUQuota, "the "+has+", which spinning would spend, so both ends block and the figures include their wake-ups",
				h.Role, h.Name, cores)
		}
	}
}

// shortOfCPU reports whether this host's quota is too small even for the spin before each send of a fast blocking loop.
func (s *session) shortOfCPU() bool {
	return host.StopsSpinning(s.local.host.CPUQuota, slices.Max(s.plan.Pairs))
}

// noteSpareCore says when an open loop's stamps have to be collected on the cores that send and answer its probes.
func (s *session) noteSpareCore() {
	own, far := s.header.Host(record.Prober), s.header.Host(record.Reflector)
	busy := own.CPUs
	if far.BootID == own.BootID {
		busy = slices.Concat(busy, far.CPUs)
	}
	spare := slices.ContainsFunc(cpu.Allowed(), func(core int) bool { return !slices.Contains(busy, core) })
	if !spare && s.plan.Wait == record.Spin && slices.ContainsFunc(s.series, func(r *series) bool { return r.steady }) {
		s.header.Notef(notice.NoSpareCore, "%s has no core to spare, so collecting and writing the stamps delays some probes.", own.Name)
	}
}
