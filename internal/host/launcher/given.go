package launcher

import (
	"errors"
	"fmt"
	"os"
)

// Given returns this process's rank, with a rank and a size that the user has given in
// place of the launcher's. Either may be nil. The error says what is still missing.
func Given(rank, size *int) (Rank, error) {
	self, err := complete(os.Getenv, rank, size)
	return self.named(), err
}

func complete(getenv func(string) string, rank, size *int) (Rank, error) {
	self, whole := Detect(getenv)
	if !whole {
		self = partial(getenv)
	}
	said := self
	if rank != nil {
		self.Rank = *rank
	}
	if size != nil {
		self.Size = *size
	}
	// The launcher's barrier and its count for this host are of another set of ranks.
	if said.Rank >= 0 && said.Rank != self.Rank || said.Size > 0 && said.Size != self.Size {
		self.Launcher, self.Local = Flags, 0
	}
	switch {
	case self.Rank < 0 && size == nil:
		return self, errors.New("start rawlat mesh on every node with srun, mpirun or mpiexec, or name the hosts " +
			"with --hosts; under another launcher give --rank and --size")
	case self.Rank < 0:
		return self, errors.New("no launcher says which rank this is: give --rank too")
	case self.Size < 0:
		return self, errors.New("no launcher says how many ranks there are: give --size")
	case self.Rank >= self.Size || self.Size > MaxSize:
		return self, fmt.Errorf("there is no rank %d among %d: --rank counts from 0, and is less than --size",
			self.Rank, self.Size)
	}
	return self, nil
}

// partial returns what a launcher says that gives only a rank or only a size. What it leaves out is -1.
func partial(getenv func(string) string) Rank {
	all := candidates(getenv)
	for _, r := range all {
		if r.Rank >= 0 {
			r.Local = max(r.Local, 0)
			return r
		}
	}
	for _, r := range all {
		if r.Size > 0 {
			return Rank{Launcher: Flags, Rank: -1, Size: r.Size, Job: r.Job}
		}
	}
	return Rank{Launcher: Flags, Rank: -1, Size: -1}
}
