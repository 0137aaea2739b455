package server

import (
	"errors"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// observe makes the server a box between two ends. It starts with the interfaces that its routes to them name.
// Under a tunnel or behind NAT those are wrong or there are none, and the survey finds the right ones.
func (s *session) observe(ends []wire.End) error {
	if len(ends) != 2 {
		return errors.New("an observer needs the two ends of the path")
	}
	var interfaces []string
	for _, end := range ends {
		if name, err := route.Toward(end.Address, end.MAC); err == nil {
			interfaces = append(interfaces, name)
		}
	}
	s.host = local.NewHost(record.Observer, record.Path{}, nil)
	return s.hookOn(slices.Compact(interfaces))
}

// hookOn sets a box's interfaces, and describes the box by them.
func (s *session) hookOn(interfaces []string) error {
	h := s.host
	h.HookOn(interfaces)
	if len(interfaces) == 0 {
		return nil
	}
	path, err := host.Link(interfaces[0])
	if err != nil {
		return err
	}
	h.Path, h.Facts = path, host.Describe(path.Interface).Facts
	host.AddInterfaces(&h.Host, interfaces...)
	h.Path.Interface = strings.Join(interfaces, ",")
	return nil
}

// endSurvey has later hooks go where the probes were seen. It returns the box's new description, or nil.
func (s *session) endSurvey() (*record.Host, error) {
	seen := s.survey
	s.survey = nil
	if seen == nil {
		return nil, nil
	}
	var interfaces []string
	for _, name := range slices.Concat(seen.In, seen.Out) {
		// A bond may move a flow to another of its ports at any time.
		interfaces = append(interfaces, host.BondedWith(name)...)
	}
	if len(interfaces) == 0 {
		return nil, nil
	}
	slices.Sort(interfaces)
	err := s.hookOn(slices.Compact(interfaces))
	return new(s.host.Host), err
}
