package main

import (
	"sync"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// tap is a Stamper of the messages that call passTap, which holds each up for 200 us first.
type tap struct{}

var watching sync.Map // by role, the stamps of the batch that is running

func passTap(role record.Role, exchange int) {
	spin(200 * time.Microsecond)
	if stamps, ok := watching.Load(role); ok {
		stamps.([]record.Stamp)[exchange] = probe.Now()
	}
}

func (tap) Source() record.Source { return "tap" }

func (tap) Load() error { return nil }

func (tap) Points() []probe.Point {
	return []probe.Point{{Name: "tapped", After: record.UserSend, Segment: "past the tap", Component: record.Stack}}
}

func (tap) Attach(site probe.Site) (probe.Hooks, error) { return hooks{site.Role}, nil }

type hooks struct{ role record.Role }

func (hooks) Close() error { return nil }

func (h hooks) Watch(flow probe.Flow) (probe.Watch, error) {
	watching.Store(h.role, make([]record.Stamp, flow.Count))
	return h, nil
}

func (h hooks) Collect() (probe.Stamps, error) {
	stamps, _ := watching.LoadAndDelete(h.role)
	out, _ := directions(h.role)
	place := record.Place{Host: h.role, Direction: out, Point: "tapped"}
	return probe.Stamps{Columns: record.Columns{{Place: place, Stamps: stamps.([]record.Stamp)}}}, nil
}
