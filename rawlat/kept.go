package rawlat

import (
	"slices"
	"sync"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// keptStamper leaves its hooks on from one session of a mesh to the next. They
// take longer to go on and off than a pair takes to measure, and a mesh has no
// bare rounds. Sessions come one at a time.
type keptStamper struct {
	probe.Stamper

	lock     sync.Mutex
	site     probe.Site
	hooks    lender // nil while nothing is kept
	lent     bool
	released bool
}

// lender is Hooks that can stamp for a reflector as well as for their prober.
type lender interface {
	probe.Hooks
	As(record.Role) probe.Hooks
}

type loan struct {
	probe.Hooks
	from *keptStamper
}

func (k *keptStamper) Attach(site probe.Site) (probe.Hooks, error) {
	k.lock.Lock()
	defer k.lock.Unlock()
	missing := slices.DeleteFunc(slices.Clone(site.Matches), func(m probe.Match) bool { return slices.Contains(k.site.Matches, m) })
	if k.hooks == nil || len(missing) > 0 || !slices.Equal(site.Interfaces, k.site.Interfaces) || site.Queued != k.site.Queued {
		if err := k.detach(); err != nil {
			return nil, err
		}
		k.site = probe.Site{Role: record.Prober, Interfaces: site.Interfaces, Matches: slices.Concat(k.site.Matches, missing), Queued: site.Queued}
		hooks, err := k.Stamper.Attach(k.site)
		if err != nil {
			return nil, err
		}
		if k.hooks, _ = hooks.(lender); k.hooks == nil {
			if err := hooks.Close(); err != nil {
				return nil, err
			}
			return k.Stamper.Attach(site)
		}
	}
	k.lent = true
	return loan{k.hooks.As(site.Role), k}, nil
}

func (l loan) Close() error {
	k := l.from
	k.lock.Lock()
	defer k.lock.Unlock()
	if k.lent = false; k.released {
		return k.detach()
	}
	return nil
}

// release takes the hooks off, or leaves that to the session that has them.
func (k *keptStamper) release() error {
	k.lock.Lock()
	defer k.lock.Unlock()
	if k.released = true; k.lent {
		return nil
	}
	return k.detach()
}

func (k *keptStamper) detach() error {
	hooks := k.hooks
	if k.hooks = nil; hooks == nil {
		return nil
	}
	return hooks.Close()
}
