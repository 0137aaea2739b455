package local

import (
	"slices"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/record"
)

// factsLife is how long a setting that is changed during a mesh may go unnoticed.
const factsLife = time.Minute

// FactCache spares the pairs of a mesh from each reading this host's settings, which takes some hundred system calls.
type FactCache struct {
	lock  sync.Mutex
	iface string
	taken time.Time
	host  record.Host
}

// Describe is host.Describe, but its answer may be up to factsLife old. That of a nil cache never is.
func (c *FactCache) Describe(iface string) record.Host {
	if c == nil {
		return host.Describe(iface)
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	if iface != c.iface || time.Since(c.taken) > factsLife {
		c.iface, c.taken, c.host = iface, time.Now(), host.Describe(iface)
	}
	described := c.host
	described.Facts = slices.Clone(described.Facts)
	return described
}
