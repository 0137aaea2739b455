package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file is a server's part as a box in the middle: finding the interfaces that the probes take.

// observe starts with the interfaces that the routes name. Under a tunnel or
// behind NAT those are wrong or there are none, and a survey finds the right ones.
func (h *serverSession) observe(greeting *hello) error {
	if len(greeting.Ends) != 2 {
		return errors.New("an observer needs the two ends of the path")
	}
	var interfaces []string
	for _, e := range greeting.Ends {
		name, err := route.Toward(e.Address, e.MAC)
		if err == nil {
			interfaces = append(interfaces, name)
		} else if !slices.Contains(greeting.Abilities, seesTunnels) {
			return fmt.Errorf("it is not between the two hosts: %w", err)
		}
	}
	h.local = newLocalHost(record.Observer, record.Path{}, h.server.Stamper, nil)
	return h.local.hookOn(slices.Compact(interfaces))
}

// hookOn sets a box's interfaces, and describes the box by them.
func (s *localHost) hookOn(interfaces []string) error {
	s.interfaces = interfaces
	if len(interfaces) == 0 {
		return nil
	}
	path, err := host.Link(interfaces[0])
	if err != nil {
		return err
	}
	s.host.Path, s.host.Facts = path, host.Describe(path.Interface).Facts
	host.AddInterfaces(&s.host, interfaces...)
	s.host.Path.Interface = strings.Join(interfaces, ",")
	return nil
}

// boxSurvey is the interfaces on which a box has seen probes since a survey began.
type boxSurvey struct{ found record.Placement }

func (v *boxSurvey) add(result *batchResult) {
	if v == nil || result == nil {
		return
	}
	for _, pair := range result.Pairs {
		v.found.Add(pair.Watched.Placement)
	}
}

// endSurvey has later hooks go where the probes were seen. It returns the box's new description, or nil.
func (h *serverSession) endSurvey() (*record.Host, error) {
	if h.survey == nil {
		return nil, nil
	}
	var interfaces []string
	for _, name := range slices.Concat(h.survey.found.In, h.survey.found.Out) {
		// A bond may move a flow to another of its ports at any time.
		interfaces = append(interfaces, host.BondedWith(name)...)
	}
	if h.survey = nil; len(interfaces) == 0 {
		return nil, nil
	}
	slices.Sort(interfaces)
	err := h.local.hookOn(slices.Compact(interfaces))
	return new(h.local.host), err
}
