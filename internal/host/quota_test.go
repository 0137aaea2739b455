package host

import (
	"testing"
	"testing/fstest"
	"time"
)

func TestQuotaIsFoundInEitherCgroupVersionAndInAncestors(t *testing.T) {
	const (
		v1        = "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw shared:5 - cgroup cgroup rw,cpu,cpuacct\n"
		container = "37 36 0:33 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
		cpuset    = "38 36 0:34 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
		v2        = "46 36 0:42 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
	)
	tree := fstest.MapFS{}
	for name, text := range map[string]string{
		cpuDir + "/online":                                "0-7",
		"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":      "300000",
		"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us":     "100000",
		"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us":    "20000",
		"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us":   "100000",
		"sys/fs/cgroup/cpu,cpuacct/a/b/cpu.cfs_quota_us":  "-1",
		"sys/fs/cgroup/cpu,cpuacct/a/b/cpu.cfs_period_us": "100000",
		"sys/fs/cgroup/pod/cpu.max":                       "50000 100000",
		"sys/fs/cgroup/pod/free/cpu.max":                  "max 100000",
		"sys/fs/cgroup/pod/loose/cpu.max":                 "40000 10000",
		"sys/fs/cgroup/pod/tight/cpu.max":                 "1000 10000",
		"sys/fs/cgroup/all/cpu.max":                       "800000 100000",
	} {
		tree[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	for _, c := range []struct {
		mounts, memberships string
		limit               time.Duration
		group               string
	}{
		{cpuset + v1, "3:cpuset:/\n2:cpu,cpuacct:/a/b\n0::/\n", 20 * time.Millisecond, "/sys/fs/cgroup/cpu,cpuacct/a"},
		{container, "2:cpu,cpuacct:/docker/a\n", 300 * time.Millisecond, "/sys/fs/cgroup/cpu,cpuacct"},
		{container, "2:cpu,cpuacct:/docker/ab\n", 0, ""},
		{cpuset, "3:cpuset:/a\n", 0, ""},
		{v2, "0::/pod/free\n", 50 * time.Millisecond, "/sys/fs/cgroup/pod"},
		{v2, "0::/pod/loose\n", 50 * time.Millisecond, "/sys/fs/cgroup/pod"},
		{v2, "0::/pod/tight\n", time.Millisecond, "/sys/fs/cgroup/pod/tight"},
		{v2, "0::/../pod\n", 0, ""},
		{v2, "0::/all\n", 0, ""},
		{v2, "", 0, ""},
	} {
		tree["proc/self/mountinfo"] = &fstest.MapFile{Data: []byte(c.mounts)}
		if q := (files{tree}).quotaOf(c.memberships); q.Limit != c.limit || q.Group != c.group {
			t.Errorf("%q under %q: %+v, want %v in %s", c.memberships, c.mounts, q, c.limit, c.group)
		}
	}
}
