// Package ebpf stamps probes inside the kernel: at tc, on their way out and in, between there
// and the driver, and as they are queued on the socket. It never alters, drops or redirects a packet.
package ebpf

import (
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

//go:generate ../scripts/bpf2go stamp -type match -type kind -type stamp_layout -type device_flag -type device_table

// Stamper is the eBPF probe.Stamper. Equal values share one set of programs,
// which stays loaded, but attached to nothing, until the process ends.
type Stamper struct {
	// Ballast makes every hook slower by this much, to check that their cost is taken out of the figures.
	Ballast time.Duration
}

// Source implements probe.Stamper.
func (Stamper) Source() record.Source { return record.SourceEBPF }

// Load implements probe.Stamper.
func (s Stamper) Load() error {
	_, err := s.load()
	return err
}

// kernel is what this process has loaded.
type kernel struct {
	object    *bpf.Object
	slots     *arena
	shortcuts shortcuts
	clock     bpf.Clock
	devices   deviceTable
}

// loaded holds a func() (*kernel, error) for each Stamper, which loads it once.
var loaded sync.Map

func (s Stamper) load() (*kernel, error) {
	once, _ := loaded.LoadOrStore(s, sync.OnceValues(s.loadAnew))
	return once.(func() (*kernel, error))()
}

func (s Stamper) loadAnew() (*kernel, error) {
	spec, err := loadStamp()
	if err != nil {
		return nil, err
	}
	for _, program := range spec.Programs {
		if s.Ballast > 0 {
			addBallast(program, s.Ballast)
		}
	}
	k := &kernel{slots: &arena{}}
	if k.object, err = bpf.Load(spec); err != nil {
		return nil, err
	}
	if err := k.prepare(); err != nil {
		k.object.Close()
		return nil, err
	}
	return k, nil
}

func (k *kernel) prepare() (err error) {
	if err = k.object.Prepare("rawlat_in"); err != nil {
		return err
	}
	if k.slots.all, err = bpf.Mapped[stampSlot](k.object.Maps["slots"]); err != nil {
		return err
	}
	if k.shortcuts, err = bpf.Mapped[stampShortcut](k.object.Maps["shortcuts"]); err != nil {
		return err
	}
	k.clock, err = bpf.NewClock()
	return err
}

var _ probe.Stamper = Stamper{}
