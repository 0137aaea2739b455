package findings

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	contendedShare = 0.25                   // two spinning threads on one core each wait half of the time
	noticeableWait = 200 * time.Millisecond // less comes from a launch alone
)

// WaitShare is how much of the time that a thread wanted a CPU it had none.
func WaitShare(run, wait time.Duration) float64 { return wait.Seconds() / (run + wait).Seconds() }

type waiter struct {
	record.Thread
	owner string
}

// warnOfPlacement groups by kernel, since containers and namespaces of one machine share its cores.
func (j *Job) warnOfPlacement(parts []Part) {
	type cores struct{ kernel, cpus string }
	groups := map[cores][]waiter{}
	hosts := map[cores]map[string]bool{}
	var order []cores
	for _, part := range parts {
		for _, process := range part.Processes {
			for _, thread := range process.Busy {
				if thread.Wait <= 0 || WaitShare(thread.Run, thread.Wait) < contendedShare || process.Launcher {
					continue
				}
				key := cores{part.Host.BootID, thread.CPUs}
				if key.kernel == "" {
					key.kernel = part.Host.Name
				}
				if groups[key] == nil {
					order, hosts[key] = append(order, key), map[string]bool{}
				}
				groups[key] = append(groups[key], waiter{thread, processName(process)})
				hosts[key][part.Host.Name] = true
			}
		}
	}
	fix := "Give each busy thread a core of its own (mpirun --bind-to core, srun --cpu-bind=cores)"
	if bind := setting(parts, "OMP_PROC_BIND"); bind != "" && !strings.EqualFold(bind, "false") {
		fix += ", or unset OMP_PROC_BIND, which puts every unbound rank on the same core"
	}
	const maxWarnings = 8
	for _, key := range order[:min(len(order), maxWarnings)] {
		var run, wait time.Duration
		var owners []string
		for _, w := range groups[key] {
			run, wait, owners = run+w.Run, wait+w.Wait, append(owners, w.owner)
		}
		who, share := Some(slices.Compact(owners)), units.Percent(WaitShare(run, wait))
		where := "core " + key.cpus
		count := countCPUs(key.cpus)
		if count > 1 {
			where = "cores " + key.cpus
		}
		where += " of " + Some(slices.Sorted(maps.Keys(hosts[key])))
		if together := mostAtOnce(groups[key]); count > 0 && together > count {
			j.Warnf(notice.TooFewCores, "%d busy threads share %s (%s) and spent %s of their time waiting to run, "+
				"which looks like network latency. %s",
				together, where, who, share, fix)
		} else if wait >= noticeableWait {
			j.Warnf(notice.WaitForCPU, "%s spent %s of the time waiting to run on %s, behind other busy threads, "+
				"which looks like network latency. %s",
				who, share, where, fix)
		}
	}
	if len(order) > maxWarnings {
		j.Warnf(notice.WaitForCPU, "threads waited likewise on %d more sets of cores", len(order)-maxWarnings)
	}
}

func mostAtOnce(threads []waiter) (most int) {
	var starts, ends []time.Time
	for _, thread := range threads {
		starts, ends = append(starts, thread.From), append(ends, thread.To)
	}
	slices.SortFunc(starts, time.Time.Compare)
	slices.SortFunc(ends, time.Time.Compare)
	for i, start := range starts {
		ended, _ := slices.BinarySearchFunc(ends, start, time.Time.Compare)
		most = max(most, i+1-ended)
	}
	return most
}

// Some lists the first few names, and counts the rest.
func Some(names []string) string {
	const few = 4
	if len(names) > few {
		return strings.Join(names[:few], ", ") + " and " + strconv.Itoa(len(names)-few) + " more"
	}
	return strings.Join(names, ", ")
}

// countCPUs counts a list such as "0-3,8" without expanding it, since it comes from a file. Anything else gives 0.
func countCPUs(list string) (count int) {
	for span := range strings.SplitSeq(list, ",") {
		var first, last uint16
		switch read, _ := fmt.Sscanf(span, "%d-%d", &first, &last); {
		case read == 1:
			count++
		case read == 2 && first <= last:
			count += int(last-first) + 1
		default:
			return 0
		}
	}
	return count
}
