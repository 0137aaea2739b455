package ebpf

import (
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func (w *watch) Collect() (probe.Stamps, error) {
	defer w.free()
	if err := w.stop(); err != nil {
		return probe.Stamps{}, err
	}
	stamps := &w.stamps
	rows := make([][]stampSlot, len(w.legs))
	for i, leg := range w.legs {
		rows[i] = w.slots.slots(leg.region)
		if w.site.Survey && w.flow.Match == probe.MatchHandshake && !leg.ingress {
			slices.Reverse(rows[i]) // a SYN has taken a slot on each device, and the last is wanted
		}
	}
	w.gatherParts(rows)
	if w.flow.Match == probe.MatchHandshake {
		rows = alignHandshakes(rows)
		stamps.Cookies = []uint64{}
		for _, syn := range rows[0] {
			stamps.Keys, stamps.Cookies = append(stamps.Keys, syn.Key), append(stamps.Cookies, syn.Cookie)
		}
	}
	reach := host.Reach{Followed: true, OwnPrograms: 1}
	for i, leg := range w.legs {
		placement := w.placement(leg, rows[i])
		stamps.Placement.Add(placement)
		if leg.ingress {
			reach.In = max(reach.In, w.collectIn(leg, rows[i], placement.In))
		} else {
			reach.Out = max(reach.Out, w.collectOut(leg, rows[i]))
		}
	}
	if crossed := slices.Concat(stamps.Placement.In, stamps.Placement.Out); !w.site.Survey && len(crossed) > 0 {
		stamps.Holds = host.Unstamped(w.site.Role, w.inspection.Through(crossed...).Outside(reach))
	}
	return *stamps, nil
}

// collectOut keeps the columns of a leg that leaves this host, and returns where the outermost was stamped.
func (w *watch) collectOut(l leg, slots []stampSlot) host.Departure {
	queueOut := w.unpack(l, record.QueueOut, slots, func(slot *stampSlot) uint64 { return slot.At })
	devOut := w.unpack(l, record.DevOut, slots, func(slot *stampSlot) uint64 { return slot.After })
	// A packet is lost from sight if it is copied or sent elsewhere between tc and the driver.
	followed := w.transmit == nil && host.MostlyStamped(devOut.Stamps, queueOut.Stamps)
	if !w.tapped || !followed {
		w.keep(queueOut)
	}
	if !followed {
		return host.AtQueue
	}
	w.keep(devOut)
	return host.AtDriver
}

// collectIn is collectOut for a leg that came in by some interfaces.
func (w *watch) collectIn(l leg, slots []stampSlot, interfaces []string) (at host.Arrival) {
	driverIn := w.unpack(l, record.DriverIn, slots, func(slot *stampSlot) uint64 { return slot.Other })
	devIn := w.unpack(l, record.DevIn, slots, func(slot *stampSlot) uint64 { return slot.At })
	socketIn := w.unpack(l, record.SocketIn, slots, func(slot *stampSlot) uint64 { return slot.After })
	if w.flow.Completion == 0 && bypassed(devIn.Stamps, socketIn.Stamps) {
		w.stamps.Warnf(notice.OtherInterface,
			"probes reached the %s's socket without being seen on %s, so their network "+
				"is not isolated: they come in by another interface (check the routes), in fragments or encrypted",
			w.site.Role, strings.Join(w.site.Interfaces, ","))
	}
	for _, name := range interfaces {
		at = max(at, w.arrivals[name])
	}
	// A packet may pass no tracepoint, as when its node redirects it straight into a container.
	if w.site.Survey || !host.MostlyStamped(driverIn.Stamps, devIn.Stamps) {
		at = host.AtTC
	}
	if at < host.AtTC {
		driverIn.addEarlier(slots)
		w.keep(driverIn)
	}
	w.keep(devIn)
	if w.site.Role != record.Observer && w.seesDelivery() {
		w.keep(socketIn)
	}
	return at
}

// bypassed reports whether probes reached the socket and not the device's hook. It may be only those
// of some flows. One such probe may have come while the watch began or ended.
func bypassed(atDevice, atSocket []record.Stamp) bool {
	seen, unseen := 0, 0
	for row, stamp := range atSocket {
		if atDevice[row] != record.Missing {
			seen++
		} else if stamp != record.Missing {
			unseen++
		}
	}
	return unseen > min(seen, 2+seen/200)
}

// alignHandshakes gives every leg one row for each connection that the first leg saw.
func alignHandshakes(legs [][]stampSlot) [][]stampSlot {
	// NAT in a box may rewrite the port, which is a key's upper half, and leaves the sequence number.
	rowOf, bySequence := map[uint64]int{}, map[uint32]int{}
	for _, syn := range legs[0] {
		if _, seen := rowOf[syn.Key]; syn.At != 0 && !seen {
			bySequence[uint32(syn.Key)] = len(rowOf)
			rowOf[syn.Key] = len(rowOf)
		}
	}
	aligned := make([][]stampSlot, len(legs))
	for i, slots := range legs {
		aligned[i] = make([]stampSlot, len(rowOf))
		for _, slot := range slots {
			row, known := rowOf[slot.Key]
			if !known {
				row, known = bySequence[uint32(slot.Key)]
			}
			if known && aligned[i][row].At == 0 {
				aligned[i][row] = slot
			}
		}
	}
	// A connection being established is the SYN-ACK's socket_in, but it was noted beside the SYN.
	for row, syn := range aligned[0] {
		if syn.Established != 0 {
			aligned[1][row].After = syn.Established
		}
	}
	return aligned
}
