package procs

import (
	"time"

	"github.com/rawlat/rawlat/internal/host"
)

// noteQuota starts to follow the CPU quota that a process is under, if it is the job's first there.
func (t *Tree) noteQuota(p *process) {
	const maxGroups = 64
	groups := string(t.read(p.dir + "/cgroup"))
	if t.groups[groups] || len(t.groups) == maxGroups {
		return
	}
	t.groups[groups] = true
	quota := host.QuotaOf(groups)
	if _, followed := t.quotas[quota]; !followed && quota.Cores() > 0 {
		t.quotas[quota] = quota.Throttled()
	}
}

// Quota returns, in cores, the CPU quota that has held the job's cgroup back the longest, and for how long.
func (t *Tree) Quota() (cores float64, throttled time.Duration) {
	for quota, before := range t.quotas {
		if held := max(0, quota.Throttled()-before); held >= throttled {
			cores, throttled = quota.Cores(), held
		}
	}
	return cores, throttled
}

// MarkRunning marks the processes of the last poll that have not ended, and reports
// whether there are any. A launcher's daemons and shared ssh connections are meant to stay.
func (t *Tree) MarkRunning() (some bool) {
	for _, p := range t.live {
		stat := t.stat(p.dir)
		// The first thread stays a zombie while others run.
		p.Running = !p.Launcher && stat != nil && (stat[0] != "Z" && stat[0] != "X" || len(p.threads) > 1)
		some = some || p.Running
	}
	return some
}
