package prober

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/survey"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// hosts is everyone who takes part in a run.
type hosts struct {
	local     *local.Host
	points    []probe.Point  // of this host's stampers
	reflector *wire.Client   // nil if the far end runs no rawlat
	foreign   netip.AddrPort // of such a far end
	boxes     []*survey.Box  // in the order of the path, once the survey has found that

	samplers samplers
	lastFlow wire.FlowID
}

// servers lists the reflector, if there is one, and then the boxes.
func (h *hosts) servers() (all []*wire.Client) {
	if h.reflector != nil {
		all = append(all, h.reflector)
	}
	for _, b := range h.boxes {
		all = append(all, b.Client)
	}
	return all
}

// controlRoundTrip is that of the control channel to the reflector, or 0 if there is none.
func (h *hosts) controlRoundTrip() time.Duration {
	if h.reflector == nil {
		return 0
	}
	return h.reflector.RoundTrip
}

// sharesKernel reports whether the reflector runs on this host's kernel, and so on its CPUs.
func (h *hosts) sharesKernel() bool {
	return h.reflector != nil && h.reflector.Host.BootID == h.local.BootID
}

// takenFor returns the CPUs on which the loops of other hosts run, if a host shares the prober's kernel.
func (h *hosts) takenFor(host record.Host) (cpus []int) {
	if host.BootID != h.local.BootID {
		return nil
	}
	if host.Role != record.Prober {
		cpus = h.local.CPUs
	}
	if host.Role != record.Reflector && h.sharesKernel() {
		cpus = slices.Concat(cpus, h.reflector.Host.CPUs)
	}
	return cpus
}

// haveSpareCPUs reports whether each end may run on a CPU that no loop needs.
func (h *hosts) haveSpareCPUs() bool {
	own := h.local.CPUs
	return len(own) > 0 && local.HasSpareCPU(own, h.takenFor(h.local.Host)) && (h.reflector == nil || !h.reflector.NoSpareCPU)
}

// caller makes a request of a server, and decides how long to wait for it.
type caller func(*wire.Client, wire.Request) (wire.Response, error)

func (*hosts) callWithin(ctx context.Context) caller {
	return func(server *wire.Client, request wire.Request) (wire.Response, error) {
		return server.Call(ctx, request)
	}
}

// everywhere makes a request of every server while this host does its own part, since hooks are slow to go on and off.
// It returns the answers in the order of servers. Its error is wire.ErrUnanswered only if there was no other.
func (h *hosts) everywhere(call caller, request wire.Request, here func() error) ([]wire.Response, error) {
	servers := h.servers()
	answers, errs := make([]wire.Response, len(servers)), make([]error, len(servers)+1)
	var calls sync.WaitGroup
	for i, server := range servers {
		calls.Go(func() { answers[i], errs[i] = call(server, request) })
	}
	errs[len(servers)] = here()
	calls.Wait()
	return answers, joinErrors(errs)
}

// joinErrors is errors.Join, except that a server's silence does not hide a real failure from errors.Is.
func joinErrors(errs []error) error {
	failures := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return errors.Is(err, wire.ErrUnanswered) })
	if err := errors.Join(failures...); err != nil {
		return err
	}
	return errors.Join(errs...)
}

// attach puts on every host the hooks that some series need, and reports whether there are any.
func (h *hosts) attach(call caller, request wire.Attach, explain bool) (attached bool, err error) {
	if len(request.Matches) == 0 && !explain && !request.Survey {
		return false, nil
	}
	_, err = h.everywhere(call, wire.Request{Attach: &request}, func() error { return h.local.Attach(request) })
	return true, err
}

func (h *hosts) detach(call caller) error {
	_, err := h.everywhere(call, wire.Request{Detach: true}, h.local.Detach)
	return err
}

// forBoxes describes a job's packets to the boxes. Where NAT rewrites the reflector's address, as for a
// container's published ports, a box may see either address, so it knows a handshake by the port alone.
func (h *hosts) forBoxes(job *local.Job, rows []record.Rows) []probe.Flow {
	if len(h.boxes) == 0 {
		return nil
	}
	flows := job.Packets(rows)
	translated := h.reflector != nil && wire.Translated(h.reflector.End.Address, h.local.Peer)
	for i := range flows {
		if translated && flows[i].Match == probe.MatchHandshake {
			flows[i].Server = netip.AddrPortFrom(netip.IPv4Unspecified(), flows[i].Server.Port())
		}
	}
	return flows
}

// start starts a batch on the servers, once this host's own job for it is prepared. It returns those that did start,
// which must be collected from, the reflector first.
func (h *hosts) start(ctx context.Context, request wire.Start, job *local.Job) (started []*wire.Client, err error) {
	forBoxes := wire.Start{Depth: request.Depth, Window: request.Window}
	if request.Watch != nil {
		forBoxes.Watch = &wire.Watch{Rows: request.Watch.Rows, Flows: h.forBoxes(job, request.Watch.Rows)}
		forBoxes.Watch.Sample = request.Watch.Sample
	}
	errs := make([]error, len(h.boxes))
	var calls sync.WaitGroup
	for i, b := range h.boxes {
		calls.Go(func() {
			start := forBoxes
			start.Taken = h.takenFor(b.Host)
			_, errs[i] = b.Call(ctx, wire.Request{Start: &start})
		})
	}
	calls.Wait()
	for i, b := range h.boxes {
		if errs[i] == nil {
			started = append(started, b.Client)
		}
	}
	if err := errors.Join(errs...); err != nil || h.reflector == nil {
		return started, err
	}
	// The reflector comes last, so that it does not spin while others set up.
	request.Pairs, request.Taken = slices.Clone(request.Pairs), h.takenFor(h.reflector.Host)
	for i := range request.Pairs {
		pair := &request.Pairs[i]
		// It outwaits the prober, which can better say what went wrong in a silence.
		pair.Patience = wire.MaxPatience
		if h.local.Flow(pair.Flow).Traits().Spread != nil { // it does not know of the further flows
			pair.Rotation.Order, pair.Rotation.Start = nil, 0
		}
	}
	if _, err := h.reflector.Call(ctx, wire.Request{Start: &request}); err != nil {
		return started, err
	}
	return append([]*wire.Client{h.reflector}, started...), nil
}

func (h *hosts) close() error {
	for _, server := range h.servers() {
		server.Close()
	}
	if h.local == nil {
		return nil
	}
	return h.local.Close()
}
