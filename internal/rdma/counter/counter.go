// Package counter reads an RDMA port's error counters. An adapter resends a lost
// packet within microseconds, so these are often the only sign of a bad link.
package counter

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// ofLoss names the counters that move when a packet is damaged, dropped or resent.
var ofLoss = []string{
	// The port's, of the InfiniBand specification.
	"symbol_error", "port_rcv_errors", "port_rcv_remote_physical_errors", "port_xmit_discards", "link_error_recovery",
	"link_downed", "local_link_integrity_errors", "excessive_buffer_overrun_errors",
	// mlx5's.
	"local_ack_timeout_err", "packet_seq_err", "out_of_sequence", "implied_nak_seq_err", "duplicate_request",
	"roce_adp_retrans", "roce_adp_retrans_to", "rx_icrc_encapsulated", "req_transport_retries_exceeded",
	// bnxt_re's.
	"to_retransmits", "seq_err_naks_rcvd", "max_retry_exceeded", "oos_drop_count",
	// EFA's.
	"rx_drops",
	// rxe's.
	"completer_retry_err", "out_of_seq_request", "rcvd_seq_err", "retry_exceeded_err", "send_err",
}

// others names the errors that are no fault of a link: a receiver that was not ready, a wrong partition,
// a failed request.
var others = []string{
	"port_rcv_constraint_errors", "port_xmit_constraint_errors",
	"out_of_buffer", "rnr_nak_retry_err", "req_cqe_error", "resp_cqe_error",
	"rnr_naks_rcvd", "rcvd_rnr_err", "send_rnr_err", "retry_rnr_exceeded_err",
}

// ShowsLoss reports whether a counter moved because packets were damaged, dropped or resent.
func ShowsLoss(c record.CounterChange) bool { return c.Change > 0 && slices.Contains(ofLoss, c.Name) }

// Reading is a port's counters at one time.
type Reading struct {
	dir    string
	values map[string]uint64 // by path within dir
	fresh  time.Time         // when the kernel's copy of the driver's counters has run out
}

// Read reads the counters of the port with this folder in sysfs. It returns nil if that has none.
func Read(dir string) *Reading {
	r := &Reading{dir: dir, values: map[string]uint64{}}
	for _, group := range []string{"counters", "hw_counters"} {
		entries, _ := os.ReadDir(filepath.Join(dir, group))
		for _, entry := range entries {
			if name := entry.Name(); slices.Contains(ofLoss, name) || slices.Contains(others, name) {
				if value, ok := r.number(filepath.Join(group, name)); ok {
					r.values[filepath.Join(group, name)] = value
				}
			}
		}
	}
	if len(r.values) == 0 {
		return nil
	}
	// The kernel answers from a copy for so many milliseconds, counted in its ticks of up to 10.
	const tick, longest = 10, 100
	if lifespan, _ := r.number("hw_counters/lifespan"); lifespan > 0 {
		r.fresh = time.Now().Add(time.Duration(min(lifespan, longest)+tick) * time.Millisecond)
	}
	return r
}

func (r *Reading) number(path string) (uint64, bool) {
	text, _ := os.ReadFile(filepath.Join(r.dir, path))
	value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	return value, err == nil
}

// Moved returns the counters that have moved since the reading or the last call, by name. A nil Reading has none.
func (r *Reading) Moved(host record.Role) (moved []record.CounterChange) {
	if r == nil {
		return nil
	}
	time.Sleep(time.Until(r.fresh))
	for path, before := range r.values {
		if after, ok := r.number(path); ok {
			moved = Add(moved, record.CounterChange{Host: host, Name: filepath.Base(path), Change: change(before, after)})
			r.values[path] = after
		}
	}
	return moved
}

// change allows for a counter of 32 bits that wrapped, as mlx5's do, and for one that somebody reset.
func change(before, after uint64) uint64 {
	switch {
	case after >= before:
		return after - before
	case before < 1<<32 && before-after > 1<<31:
		return after + 1<<32 - before
	}
	return after
}

// Add adds changes to a sum that is sorted by host and name. They may come from a
// file or a peer, so the sum's length is bounded and its figures do not wrap.
func Add(sum []record.CounterChange, changes ...record.CounterChange) []record.CounterChange {
	const most, longestName = 128, 64
	for _, c := range changes {
		i, found := slices.BinarySearchFunc(sum, c, func(a, b record.CounterChange) int {
			return strings.Compare(string(a.Host)+" "+a.Name, string(b.Host)+" "+b.Name)
		})
		if found {
			sum[i].Change += min(c.Change, ^sum[i].Change)
		} else if c.Change > 0 && len(sum) < most && max(len(c.Name), len(c.Host)) <= longestName {
			sum = slices.Insert(sum, i, c)
		}
	}
	return sum
}
