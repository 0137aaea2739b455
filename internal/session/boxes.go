package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// maxBoxes keeps a batch's columns, and a round's stamps, within the limits of a result file.
const maxBoxes = 8

// box is a server in the middle of the path. Every such server takes the role
// record.Observer, and only the prober knows that it is the second or the third.
type box struct {
	*remote
	address string // as Target.Via has it
	stamped bool   // a round has shown that its hooks see the probes
}

func (b *box) role() record.Role { return b.welcome.Host.Role }

// numberBoxes gives the boxes their roles, in the order in which they are listed.
func numberBoxes(boxes []*box) {
	for i, b := range boxes {
		b.welcome.Host.Role = record.Observer
		if i > 0 {
			b.welcome.Host.Role += record.Role(strconv.Itoa(i + 1))
		}
	}
}

// meetBoxes has a server on each box become an observer of the two ends.
func (s *session) meetBoxes(ctx context.Context, target Target, greeting hello, lost context.CancelCauseFunc) error {
	if len(target.Via) > maxBoxes {
		return fmt.Errorf("--via names %d boxes, and a run can observe at most %d", len(target.Via), maxBoxes)
	}
	greeting.Role, greeting.Stamps = record.Observer, record.SourceEBPF
	for _, address := range target.Via {
		server, err := dial(ctx, address, target.Key, lost)
		if err != nil {
			return err
		}
		same := func(other *remote) bool {
			return other != nil && other.conn.RemoteAddr().String() == server.conn.RemoteAddr().String()
		}
		twice := slices.ContainsFunc(s.boxes, func(b *box) bool { return same(b.remote) })
		s.boxes = append(s.boxes, &box{remote: server, address: address})
		switch {
		case same(s.reflector):
			return fmt.Errorf("%s is the far end itself: --via names a bridge or router on the way there", server.name)
		case twice:
			return fmt.Errorf("--via names %s twice: name each box once", address)
		}
		if err := s.greet(ctx, server, greeting); err != nil {
			return err
		}
	}
	numberBoxes(s.boxes)
	return nil
}

// relabel puts a box's role on the stamps that it took as "observer".
func (result *batchResult) relabel(role record.Role) {
	if result == nil || !role.Observes() {
		return
	}
	for _, pair := range result.Pairs {
		all := []record.Columns{pair.Own, pair.Watched.Columns}
		for _, further := range pair.Further {
			all = append(all, further.Columns)
		}
		for _, columns := range all {
			for i := range columns {
				if columns[i].Host == record.Observer {
					columns[i].Host = role
				}
			}
		}
	}
}

// isOn reports whether a server's stamps belong to a flow set's path.
func (l *flowSet) isOn(far *remote) bool {
	return !far.welcome.Host.Role.Observes() || slices.ContainsFunc(l.boxes, func(b *box) bool { return b.remote == far })
}

// startBoxes starts all at once, and returns those that did start.
func (s *session) startBoxes(o order, flows []probe.Flow) (started []*remote, err error) {
	errs := make([]error, len(s.boxes))
	var calls sync.WaitGroup
	for i, b := range s.boxes {
		start := order{Stamps: o.Stamps, Window: o.Window, Flows: s.acrossNAT(flows)}
		calls.Go(func() { _, errs[i] = b.call(s.grace, request{Start: &start}) })
	}
	calls.Wait()
	for i, b := range s.boxes {
		if errs[i] == nil {
			started = append(started, b.remote)
		}
	}
	return started, errors.Join(errs...)
}

// checkBoxes warns of a box that the survey found on the path, but whose hooks then saw no exchange.
func (s *session) checkBoxes(batches []record.Batch) {
	for _, b := range s.boxes {
		expected := false
		for _, batch := range batches {
			if b.stamped || s.over.Err() != nil {
				break
			}
			r := s.series[slices.IndexFunc(s.series, func(r *series) bool { return r.ID == batch.Series })]
			if r.onePacket() && r.set.isOn(b.remote) && lostIn(batch) < batch.Sent {
				expected, b.stamped = true, sight(batch, b).whole > 0
			}
		}
		if expected && !b.stamped {
			s.next.Warn(notice.NotCrossed, b.address+" stamped no exchange in both directions, though the first probes crossed it: "+
				"the route has changed, or a program takes the packets before tc")
		}
	}
}

// roomWith returns how many exchanges a round can hold if each is stamped in so many boxes.
func roomWith(boxes int) int {
	// A line of a result file holds 48 stamps for each of record.MaxRoundExchanges.
	const mostStamps, ofEnds, ofBox = 48, 24, 8
	return min(roundRoom, mostStamps*record.MaxRoundExchanges/(ofEnds+ofBox*boxes)-2*maxSeries)
}
