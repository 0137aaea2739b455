package host

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Quota is a cgroup's limit on CPU time. Once a period's share is spent, every
// thread of the group stands still until the next. The zero Quota is none.
type Quota struct {
	Limit, Period time.Duration
	Group         string // the cgroup's folder
}

// Cores is how many threads the quota lets run all the time, or 0 if there is none.
func (q Quota) Cores() float64 {
	if q.Period == 0 {
		return 0
	}
	return float64(q.Limit) / float64(q.Period)
}

// Throttled is how long the quota has held its group back so far, summed over the CPUs.
func (q Quota) Throttled() time.Duration {
	scale := map[string]time.Duration{"throttled_usec": time.Microsecond, "throttled_time": time.Nanosecond}
	for line := range strings.Lines(machine.text(path.Join(".", q.Group, "cpu.stat"))) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if count, err := strconv.ParseInt(value, 10, 64); err == nil && scale[name] != 0 {
			return time.Duration(count) * scale[name]
		}
	}
	return 0
}

// QuotaOf returns the tightest quota on a process, given the text of its /proc/PID/cgroup.
// A limit that all the online CPUs together cannot reach is none.
func QuotaOf(memberships string) Quota { return machine.quotaOf(memberships) }

func (f files) ownQuota() Quota { return f.quotaOf(f.text("proc/self/cgroup")) }

func (f files) quotaOf(memberships string) (tightest Quota) {
	online := float64(len(ParseCPUs(f.text(cpuDir + "/online"))))
	for mount := range strings.Lines(f.text("proc/self/mountinfo")) {
		for _, group := range groupsUnder(mount, memberships) {
			q := f.quotaAt(group)
			cores := q.Cores()
			limits := cores > 0 && (online == 0 || cores < online)
			if limits && (tightest == Quota{} || cores < tightest.Cores()) {
				tightest = q
			}
		}
	}
	return tightest
}

// groupsUnder lists the folders of a process's CPU cgroup and of its ancestors,
// as far as one line of mountinfo shows them (proc_pid_mountinfo(5), cgroups(7)).
func groupsUnder(mount, memberships string) (folders []string) {
	before, after, _ := strings.Cut(mount, " - ")
	where, kind := strings.Fields(before), strings.Fields(after)
	hasCPU := func(list string) bool { return slices.Contains(strings.Split(list, ","), "cpu") }
	if len(where) < 5 || len(kind) < 3 || kind[0] != "cgroup2" && (kind[0] != "cgroup" || !hasCPU(kind[2])) {
		return nil
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`).Replace
	root, top := strings.TrimSuffix(unescape(where[3]), "/"), unescape(where[4])
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || kind[0] == "cgroup2" && fields[1] != "" || kind[0] == "cgroup" && !hasCPU(fields[1]) {
			continue
		}
		// A container's mount starts at its own group. A group outside a cgroup namespace has ".." in its path.
		below, inside := strings.CutPrefix(fields[2]+"/", root+"/")
		if !inside || strings.Contains("/"+below, "/../") {
			continue
		}
		for group := path.Clean("/" + below); ; group = path.Dir(group) {
			folders = append(folders, path.Join(top, group))
			if group == "/" {
				break
			}
		}
	}
	return folders
}

func (f files) quotaAt(group string) Quota {
	read := func(name string) string { return f.text(path.Join(".", group, name)) }
	text := read("cpu.max")
	if text == "" {
		text = read("cpu.cfs_quota_us") + " " + read("cpu.cfs_period_us")
	}
	// No limit reads "max" in cgroup v2 and -1 in v1.
	var limit, period time.Duration
	if _, err := fmt.Sscanf(text, "%d %d", &limit, &period); err != nil || limit <= 0 || period <= 0 {
		return Quota{}
	}
	return Quota{limit * time.Microsecond, period * time.Microsecond, group}
}

// quotaFacts is empty on a host without a quota.
func (f files) quotaFacts() []record.Fact {
	q := f.ownQuota()
	if q == (Quota{}) {
		return nil
	}
	return []record.Fact{{
		Name: "CPU quota", Value: units.Time(q.Limit) + " in every " + units.Time(q.Period),
		Concern: "once it is spent, every thread stands still for the rest of the period, " +
			"which looks like network latency: " +
			"raise it in the cgroup " + q.Group + ", or do not spin",
	}}
}

// StopsSpinning reports whether a quota of so many cores is too small for some spinning
// threads. Collecting the stamps and writing them takes up to half a core besides.
func StopsSpinning(cores float64, threads int) bool { return cores > 0 && cores < float64(threads)+0.5 }
