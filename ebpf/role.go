package ebpf

import (
	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// As lends attached hooks to another role, for a host that probes and reflects
// by turns. A prober's hooks include all that a reflector needs. Closing the
// loan detaches nothing.
func (h *hooks) As(role record.Role) probe.Hooks {
	loan := *h
	loan.site.Role, loan.links = role, bpf.Links{}
	return &loan
}
