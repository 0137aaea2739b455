package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file settles between which ports an RDMA layer runs. Only a host that
// knows both hosts' ports can tell which fabric they share, so the prober does.

// fabric is what a session has found out about one layer's ports.
type fabric struct {
	near, far rail.Host
	// links holds every rail, or else the best link and those to fall back on. It is empty if the reflector cannot choose.
	links []rail.Link
	told  bool // the result says which was chosen
}

// rdmaPorts lists this host's for a layer, or nil if that runs on none.
func (s *localHost) rdmaPorts(layer probe.Layer) ([]rail.Port, error) {
	if layer, ok := layer.(rail.Layer); ok {
		return layer.Ports(s.address, s.host.Path.Interface)
	}
	return nil, nil
}

func (h *serverSession) ports(name record.Layer) ([]rail.Port, error) {
	i := slices.IndexFunc(h.server.Layers, func(layer probe.Layer) bool { return layer.Name() == name })
	if i < 0 {
		return nil, fmt.Errorf("its rawlat has no layer %.20q", name)
	}
	return h.local.rdmaPorts(h.server.Layers[i])
}

func (s *session) fabricOf(ctx context.Context, layer probe.Layer, wishes rail.Wishes) (_ *fabric, err error) {
	if known := s.fabrics[layer.Name()]; known != nil {
		return known, nil
	}
	f := &fabric{near: rail.Host{Name: s.local.host.Name}, far: rail.Host{Name: s.reflector.welcome.Host.Name}}
	if f.near.Ports, err = s.local.rdmaPorts(layer); err != nil {
		return nil, err
	}
	if s.reflector.can(choosesPorts) {
		answer, err := s.reflector.call(ctx, request{Ports: layer.Name()})
		if err != nil {
			return nil, err
		}
		f.far.Ports = answer.Ports[:min(len(answer.Ports), rail.MaxPorts)]
	}
	switch {
	case len(f.far.Ports) == 0 && wishes.All:
		err = fmt.Errorf("%s lacks the ability %s, which --rails needs: upgrade its rawlat", s.reflector.name, choosesPorts)
	case wishes.All:
		f.links, err = rail.All(f.near, f.far, wishes.Key)
	case len(f.far.Ports) > 0:
		if f.links, err = rail.Choose(f.near, f.far, wishes.Key); err == nil {
			f.links = rail.Fallbacks(f.links)
		}
	}
	if err != nil {
		return nil, err
	}
	if s.fabrics == nil {
		s.fabrics = map[record.Layer]*fabric{}
	}
	s.fabrics[layer.Name()] = f
	return f, nil
}

// addOnPorts is addVariant for any layer: it first chooses the ports of one that runs on some.
func (s *session) addOnPorts(ctx context.Context, v variant) error {
	layer, ok := v.layer.(rail.Layer)
	if !ok || s.reflector == nil {
		v.ports = s.plan.ports
		return s.addVariant(ctx, v)
	}
	wishes := layer.Wishes()
	f, err := s.fabricOf(ctx, v.layer, wishes)
	if err != nil {
		return err
	}
	if len(f.links) > 0 && f.links[0].Near.Kind == rail.EFA && v.operation == wishes.Optional {
		s.header.Notef(notice.DatagramsOnly, "EFA has no reliable connections, so %s is left out.", v)
		return nil
	}
	if wishes.All {
		return s.addRails(ctx, v, f)
	}
	before := len(s.series)
	if len(f.links) == 0 {
		err = s.addVariant(ctx, v)
	} else {
		err = s.addBest(ctx, v, f)
	}
	if err == nil && !f.told {
		f.told = true
		s.tellChoice(s.series[before], f)
	}
	return err
}

// addBest takes the first link that replies. Two ports may look as if they shared a fabric and not do so.
func (s *session) addBest(ctx context.Context, v variant, f *fabric) (first error) {
	for i, link := range f.links {
		v.ports = &rail.Assignment{Ends: link.Ends()}
		err := s.addVariant(ctx, v)
		if err == nil {
			for _, dead := range f.links[:i] {
				s.header.Warnf(notice.DeadRail, "%s got no reply between %s, so it ran on other ports", v.layer.Name(), f.describe(dead))
			}
			f.links = f.links[i : i+1] // the layer's other operations must run on the same ports
			return nil
		}
		if first = cmp.Or(first, err); !errors.Is(err, probe.ErrSilent) && notice.Of(err) != notice.NoReply || ctx.Err() != nil {
			break
		}
	}
	return first
}

// addRails adds a variant's series on every rail that works. A dead rail is a result, and no reason to stop.
func (s *session) addRails(ctx context.Context, v variant, f *fabric) error {
	var failures []error
	worked := false
	for i := range f.links {
		link := &f.links[i]
		err := link.Fault
		if err == nil && len(s.series)+len(s.plan.Sizes)*len(s.plan.Rates)*len(s.plan.Loads)*len(s.plan.Pairs) > maxSeries {
			return fmt.Errorf("on every rail the plan has more than %d series: split it into several runs", maxSeries)
		} else if err == nil {
			v.ports = &rail.Assignment{Rail: link.Near.Name(), Ends: link.Ends()}
			if err = s.addVariant(ctx, v); err != nil {
				err = fmt.Errorf("between %s: %w", f.describe(*link), err)
			}
			if errors.Is(err, probe.ErrSilent) {
				link.Fault = err // each further operation would wait as long
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			failures = append(failures, fmt.Errorf("rail %s: %w", cmp.Or(link.Near.Name(), link.Far.Name()), err))
			continue
		}
		worked = true
		if link.Near.Rate != link.Far.Rate {
			s.header.Warnf(notice.SlowRail, "rail %s joins ports of unlike rates, %s: check the slower one's cable",
				link.Near.Name(), f.describe(*link))
		}
	}
	if !worked {
		return errors.Join(failures...)
	}
	for _, failure := range failures {
		s.header.Warnf(notice.DeadRail, "not measured: %v", failure)
	}
	return nil
}

func (f *fabric) describe(l rail.Link) string {
	return fmt.Sprintf("%s of %s and %s of %s", l.Near, f.near.Name, l.Far, f.far.Name)
}

// tellChoice says which ports a series runs on, which others there are, and how to pick one.
func (s *session) tellChoice(r *series, f *fabric) {
	note := string(r.Layer) + " ran on "
	var others string
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		h, port := f.near, rail.Setting(&r.Series, role, "device")
		if role == record.Reflector {
			h, note = f.far, note+" and "
		}
		i := slices.IndexFunc(h.Ports, func(p rail.Port) bool {
			return p.Device == port && fmt.Sprint(p.Number) == rail.Setting(&r.Series, role, "port")
		})
		if i >= 0 {
			chosen, rest := h.Ports[i], slices.Delete(slices.Clone(h.Ports), i, i+1)
			if port = chosen.String(); len(rest) > 0 {
				others += fmt.Sprintf(" The %s also has %s.", role, rail.List(rest))
			}
			faster := slices.DeleteFunc(rest, func(p rail.Port) bool { return !p.Usable() || p.Rate <= chosen.Rate })
			if len(faster) > 0 && !chosen.Named {
				s.header.Warnf(notice.FasterPort, "%s ran on %s of %s, which has the faster %s: choose with --device on each host",
					r.Layer, chosen, h.Name, rail.List(faster))
			}
		}
		note += port + " of " + h.Name
	}
	if others != "" {
		others += " --device picks a port, and --rails measures every rail."
	}
	s.header.Notef(notice.RDMAPort, "%s, chosen by %s.%s", note, rail.Setting(&r.Series, record.Prober, "chosen by"), others)
}

// rail names the one that a variant runs on, if the run has several.
func (v variant) rail() string {
	if v.ports == nil {
		return ""
	}
	return v.ports.Rail
}
