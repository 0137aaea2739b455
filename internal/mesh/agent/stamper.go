package agent

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// cachedStamper leaves its hooks attached from one pair of a mesh to the next.
// Attaching and detaching take longer than measuring a pair, and its pairs have no
// bare rounds that would need them off. Only one session uses it at a time.
type cachedStamper struct {
	probe.Stamper

	lock     sync.Mutex
	site     probe.Site
	hooks    reusableHooks // nil while nothing is attached
	inUse    bool          // by a session
	uncached bool          // while a pair has bare rounds
	released bool          // the mesh is over
}

// reusableHooks can stamp for a reflector as well as for the prober that they were attached for.
type reusableHooks interface {
	probe.Hooks
	As(record.Role) probe.Hooks
}

// borrowedHooks are one session's use of the cached hooks.
type borrowedHooks struct {
	probe.Hooks
	owner *cachedStamper
}

// Attach attaches anew only if the cached hooks do not cover the site. The new
// ones keep the earlier matches, so that layers taking turns cause no more changes.
func (c *cachedStamper) Attach(site probe.Site) (probe.Hooks, error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	cached := func(m probe.Match) bool { return slices.Contains(c.site.Matches, m) }
	missing := slices.DeleteFunc(slices.Clone(site.Matches), cached)
	sameLinks := slices.Equal(site.Interfaces, c.site.Interfaces)
	if c.hooks == nil || len(missing) > 0 || !sameLinks {
		if err := c.detach(); err != nil {
			return nil, err
		}
		matches := slices.Concat(c.site.Matches, missing)
		c.site = site
		c.site.Role, c.site.Matches, c.site.Peer = record.Prober, matches, netip.Addr{} // they serve every peer
		hooks, err := c.Stamper.Attach(c.site)
		if err != nil {
			return nil, err
		}
		c.hooks, _ = hooks.(reusableHooks)
		if c.hooks == nil { // they serve one role only, so they cannot be cached
			if err := hooks.Close(); err != nil {
				return nil, err
			}
			return c.Stamper.Attach(site)
		}
	}
	c.inUse = true
	return borrowedHooks{c.hooks.As(site.Role), c}, nil
}

func (c *cachedStamper) setCaching(on bool) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.uncached = !on
}

// Close detaches the hooks only if they are not cached, or the mesh has ended meanwhile.
func (b borrowedHooks) Close() error {
	c := b.owner
	c.lock.Lock()
	defer c.lock.Unlock()
	c.inUse = false
	if c.released || c.uncached {
		return c.detach()
	}
	return nil
}

// release detaches the hooks, or leaves that to the session that is using them.
func (c *cachedStamper) release() error {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.released = true
	if c.inUse {
		return nil
	}
	return c.detach()
}

func (c *cachedStamper) detach() error {
	hooks := c.hooks
	if hooks == nil {
		return nil
	}
	c.hooks = nil
	return hooks.Close()
}
