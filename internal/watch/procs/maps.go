package procs

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

const maxMappings = 1024

// noteMaps reads /proc/PID/maps for shared memory and for Open MPI's choice of PML.
func (t *Tree) noteMaps(p *process, content string) {
	var pmls []string
	for line := range strings.Lines(content) {
		if _, rest, ok := strings.Cut(line, "/mca_pml_"); ok {
			if name, _, _ := strings.Cut(rest, "."); !slices.Contains(pmls, name) {
				pmls = append(pmls, name)
			}
		}
		if p.Remote || !strings.Contains(line, " rw-s ") {
			continue
		}
		fields := strings.Fields(line) // address, permissions, offset, device, inode, path
		if len(fields) < 6 || !carriesMessages(fields[5]) {
			continue
		}
		// A System V segment's inode is its ID, which may also be that of a memfd.
		id := fields[3] + ":" + fields[4]
		if strings.HasPrefix(fields[5], "/SYSV") {
			id = "sysv:" + fields[4]
		}
		if t.mappings[id] == nil && len(t.mappings) < maxMappings {
			t.mappings[id] = &record.Mapping{ID: id, Name: strings.Clone(fields[5])}
		}
		if mapping := t.mappings[id]; mapping != nil && !p.mapped[id] {
			p.mapped[id] = true
			mapping.Processes++
		}
	}
	// Open MPI loads every PML and then unloads all but its choice.
	p.mostPMLs = max(p.mostPMLs, len(pmls))
	if len(pmls) == 1 {
		t.pmlSeen[strings.Clone(pmls[0])] += min(p.mostPMLs, 2)
	}
}

// carriesMessages leaves out devices, rings shared with the kernel, semaphores and the launcher's own tables.
func carriesMessages(file string) bool {
	if strings.HasPrefix(file, "/dev/") && !strings.HasPrefix(file, "/dev/shm/") &&
		!strings.HasPrefix(file, "/dev/hugepages/") {
		return file == "/dev/zero" // anonymous memory, shared across a fork
	}
	return strings.HasPrefix(file, "/") && !strings.HasPrefix(file, "/sys/") && file != "/[aio]" &&
		!strings.Contains(file, "pmix") && !strings.HasPrefix(path.Base(file), "sem.")
}

// SharedMemory lists what the job mapped shared and writable.
func (t *Tree) SharedMemory() []record.Mapping {
	var list []record.Mapping
	for _, id := range slices.Sorted(maps.Keys(t.mappings)) {
		list = append(list, *t.mappings[id])
	}
	return list
}

// PML returns the point-to-point layer that Open MPI kept loaded, or "" if none was seen to.
// One sight is enough only after others were seen: the first to load is alone for a moment too.
func (t *Tree) PML() string {
	ranked := slices.SortedFunc(maps.Keys(t.pmlSeen), func(a, b string) int {
		return cmp.Compare(t.pmlSeen[b], t.pmlSeen[a])
	})
	if len(ranked) == 0 || t.pmlSeen[ranked[0]] < 2 || len(ranked) > 1 && t.pmlSeen[ranked[1]] == t.pmlSeen[ranked[0]] {
		return ""
	}
	return ranked[0]
}
