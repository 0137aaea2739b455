// Package ebpf stamps probes inside the kernel: at tc, on their way out and in, between there
// and the driver, and as they are queued on the socket. It never alters, drops or redirects a packet.
package ebpf

import (
	"sync"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

//go:generate ../scripts/bpf2go stamp -type match -type kind -type stamp_layout -type device_flag -type device_table

// Stamper is the eBPF probe.Stamper. All values share one set of programs,
// which stays loaded, but attached to nothing, until the process ends.
type Stamper struct{}

// Source implements probe.Stamper.
func (Stamper) Source() record.Source { return record.SourceEBPF }

// Load implements probe.Stamper.
func (Stamper) Load() error {
	_, err := load()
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

var load = sync.OnceValues(func() (*kernel, error) {
	spec, err := loadStamp()
	if err != nil {
		return nil, err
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
})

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
