package packets

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const groupPrefix = "rawlat-watch-"

// ownGroup returns the folder of this process's cgroup v2. The job's is made
// inside it, so that the limits and accounting of a batch system still apply.
func ownGroup() (string, error) {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		own, unified := strings.CutPrefix(strings.TrimSpace(line), "0::")
		for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
			var fs unix.Statfs_t
			dir := filepath.Join(mount, own)
			if unified && unix.Statfs(dir, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC {
				return dir, nil
			}
		}
	}
	return "", errors.New("cgroup v2 is not mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified")
}

// makeGroup makes the job's cgroup, and removes the empty ones that killed watches have left.
func makeGroup() (*os.File, error) {
	parent, err := ownGroup()
	if err != nil {
		return nil, err
	}
	siblings, _ := os.ReadDir(parent)
	for _, sibling := range siblings {
		var pid int
		_, err := fmt.Sscanf(sibling.Name(), groupPrefix+"%d-", &pid)
		if err == nil && errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			_ = unix.Rmdir(filepath.Join(parent, sibling.Name())) // fails while it holds a process
		}
	}
	dir, err := os.MkdirTemp(parent, groupPrefix+strconv.Itoa(os.Getpid())+"-")
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o755); err != nil { // a command that drops root still reads its limits
		return nil, err
	}
	return os.Open(dir)
}

// removeGroup first hands back the processes that the job left running.
func removeGroup(group *os.File) {
	defer group.Close()
	dir := group.Name()
	const attempts = 8 // they may be forking
	for range attempts {
		if unix.Rmdir(dir) == nil {
			return
		}
		pids, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for pid := range strings.FieldsSeq(string(pids)) {
			_ = os.WriteFile(filepath.Join(filepath.Dir(dir), "cgroup.procs"), []byte(pid), 0)
		}
	}
}
