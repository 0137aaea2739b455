package prober

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file settles between which ports an RDMA layer runs. Only a host that
// knows both hosts' ports can tell which fabric they share, so the prober does.

// fabric is what a session has found out about one layer's ports.
type fabric struct {
	near, far rail.Host
	// links holds every rail, or else the best link and those to fall back on.
	links []rail.Link
	told  bool // the result says which was chosen
}

func (o *opener) fabricOf(ctx context.Context, layer probe.Layer, wishes rail.Wishes) (_ *fabric, err error) {
	if known := o.fabrics[layer.Name()]; known != nil {
		return known, nil
	}
	f := &fabric{near: rail.Host{Name: o.hosts.local.Name}, far: rail.Host{Name: o.hosts.reflector.Host.Name}}
	if f.near.Ports, err = o.hosts.local.RDMAPorts(layer); err != nil {
		return nil, err
	}
	answer, err := o.hosts.reflector.Call(ctx, wire.Request{Ports: layer.Name()})
	if err != nil {
		return nil, err
	}
	f.far.Ports = answer.Ports[:min(len(answer.Ports), rail.MaxPorts)]
	if wishes.All {
		f.links, err = rail.All(f.near, f.far, wishes.Key)
	} else if f.links, err = rail.Choose(f.near, f.far, wishes.Key); err == nil {
		f.links = rail.Fallbacks(f.links)
	}
	if err != nil {
		return nil, err
	}
	o.fabrics[layer.Name()] = f
	return f, nil
}

// addOnPorts is addVariant for any layer: it first chooses the RDMA ports of one that runs on some.
func (o *opener) addOnPorts(ctx context.Context, v variant) error {
	if len(v.waits) == 0 {
		return lacksWait(v.layer)
	}
	traits := probe.TraitsOf(v.layer)
	if traits.RDMAPorts == nil || v.ports != nil || o.hosts.reflector == nil {
		return o.addVariant(ctx, v)
	}
	wishes := traits.RDMAWishes
	f, err := o.fabricOf(ctx, v.layer, wishes)
	if err != nil {
		return err
	}
	if len(f.links) > 0 && f.links[0].Near.Kind == rail.EFA && v.operation == wishes.Optional {
		o.out.header.Notef(notice.DatagramsOnly, "EFA has no reliable connections, so %s is left out.", v)
		return nil
	}
	if wishes.All {
		return o.addRails(ctx, v, f)
	}
	before := len(o.series)
	if err := o.addBest(ctx, v, f); err != nil {
		return err
	}
	if !f.told {
		f.told = true
		f.tellChoice(&o.out.header.Notices, &o.series[before].Series)
	}
	return nil
}

// addBest takes the first link that replies. Two ports may look as if they shared a fabric and not do so.
func (o *opener) addBest(ctx context.Context, v variant, f *fabric) (first error) {
	for i, link := range f.links {
		v.ports = &rail.Assignment{Ends: link.Ends()}
		err := o.addVariant(ctx, v)
		if err == nil {
			for _, dead := range f.links[:i] {
				o.out.header.Warnf(notice.DeadRail, "%s got no reply between %s, so it ran on other ports",
					v.layer.Name(), f.describe(dead))
			}
			f.links = f.links[i : i+1] // the layer's other operations must run on the same ports
			return nil
		}
		first = cmp.Or(first, err)
		if notice.Of(err) != notice.NoReply || ctx.Err() != nil {
			break
		}
	}
	return first
}

// addRails adds a variant's series on every rail that works. A dead rail is a result, and no reason to stop.
func (o *opener) addRails(ctx context.Context, v variant, f *fabric) error {
	var failures []error
	worked := false
	for i := range f.links {
		link := &f.links[i]
		err := link.Fault
		if err == nil && len(o.series)+o.plan.seriesOf(v) > maxSeries {
			return fmt.Errorf("on every rail the plan has more than %d series: split it into several runs", maxSeries)
		} else if err == nil {
			v.ports = &rail.Assignment{Rail: link.Near.Name(), Ends: link.Ends()}
			if err = o.addVariant(ctx, v); err != nil {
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
			o.out.header.Warnf(notice.SlowRail, "rail %s joins ports of unlike rates, %s: check the slower one's cable",
				link.Near.Name(), f.describe(*link))
		}
	}
	if !worked {
		return errors.Join(failures...)
	}
	for _, failure := range failures {
		o.out.header.Warnf(notice.DeadRail, "not measured: %v", failure)
	}
	return nil
}

func (f *fabric) describe(l rail.Link) string {
	return fmt.Sprintf("%s of %s and %s of %s", l.Near, f.near.Name, l.Far, f.far.Name)
}

// tellChoice says which ports a series runs on, which others there are, and how to pick one.
func (f *fabric) tellChoice(notices *record.Notices, series *record.Series) {
	note := string(series.Layer) + " ran on "
	var others string
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		h, port := f.near, rail.Setting(series, role, "device")
		if role == record.Reflector {
			h, note = f.far, note+" and "
		}
		i := slices.IndexFunc(h.Ports, func(p rail.Port) bool {
			return p.Device == port && fmt.Sprint(p.Number) == rail.Setting(series, role, "port")
		})
		if i >= 0 {
			chosen, rest := h.Ports[i], slices.Delete(slices.Clone(h.Ports), i, i+1)
			port = chosen.String()
			if len(rest) > 0 {
				others += fmt.Sprintf(" The %s also has %s.", role, rail.List(rest))
			}
			faster := slices.DeleteFunc(rest, func(p rail.Port) bool { return !p.Usable() || p.Rate <= chosen.Rate })
			if len(faster) > 0 && !chosen.Named {
				notices.Warnf(notice.FasterPort, "%s ran on %s of %s, which has the faster %s: choose with --device on each host",
					series.Layer, chosen, h.Name, rail.List(faster))
			}
		}
		note += port + " of " + h.Name
	}
	if others != "" {
		others += " --device picks a port, and --rails measures every rail."
	}
	reason := rail.Setting(series, record.Prober, "chosen by")
	notices.Notef(notice.RDMAPort, "%s, chosen by %s.%s", note, reason, others)
}
