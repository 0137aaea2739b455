package findings

import (
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
)

// throttled reports whether a CPU quota held a part back for long enough to explain its waiting.
func (p Part) throttled() bool { return p.CPUQuota > 0 && p.Throttled >= noticeableWait }

func (j *Job) warnOfQuotas(parts []Part) {
	var hosts []string
	var worst Part
	for _, part := range parts {
		if part.throttled() && !slices.Contains(hosts, part.Host.Name) {
			hosts = append(hosts, part.Host.Name)
		}
		if part.throttled() && part.Throttled > worst.Throttled {
			worst = part
		}
	}
	if hosts != nil {
		j.Warnf(notice.CPUQuota, "on %s a CPU quota of %s held the job's cgroup still for %s, summed over its CPUs, "+
			"which looks like network latency. Raise the quota, or have the program sleep instead of spin",
			Some(hosts), units.Cores(worst.CPUQuota), units.Time(worst.Throttled))
	}
}

// stillRunning names the processes that outlived their command.
func (j *Job) stillRunning() (names []string) {
	for _, h := range j.Hosts {
		for _, process := range h.Processes {
			if process.Running {
				names = append(names, processName(process))
			}
		}
	}
	return names
}

func (j *Job) warnOfRunning() {
	if names := j.stillRunning(); names != nil {
		j.Warnf(notice.StillRunning,
			"the command has ended, but %s still running (%s), and what it sends from now on is not counted. "+
				"Have the command wait for it", units.Counted(len(names), "process is", "processes are"), Some(names))
	}
}
