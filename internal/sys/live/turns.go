package live

import "io"

// Ported is an Endpoint whose exchanges can take turns over several source ports. It is a Joiner or a Spreader too.
type Ported interface {
	// Ports lists each flow's port on this host and on the far one, where it has one.
	Ports() (near, far []uint16)
}

// Joiner takes over further endpoints of its layer, each connected as a flow of its own with the same token.
type Joiner interface {
	Join(further io.Closer) error
}

// Spreader is a prober that makes further flows by itself, because its peer need not know of them.
type Spreader interface {
	Spread(flows int) error
}

// Turns says which flow carries each exchange of a batch. The zero Turns gives all to the first.
type Turns struct {
	Order []byte `json:"order"` // repeats for as long as the batch lasts
	Start int    `json:"start"` // the place of exchange 0 in it
}

// Of returns the flow of exchange i.
//
//go:nosplit
func (t *Turns) Of(i int) int {
	if len(t.Order) == 0 {
		return 0
	}
	return int(t.Order[(t.Start+i)%len(t.Order)])
}

// From returns the turns of the exchanges from i on.
func (t *Turns) From(i int) Turns { return Turns{t.Order, t.Start + i} }

// Count returns how many of the first exchanges a flow carries.
func (t *Turns) Count(flow, exchanges int) (count int) {
	if len(t.Order) == 0 {
		return exchanges
	}
	for i := range t.Order {
		if t.Of(i) == flow {
			count += (exchanges - i + len(t.Order) - 1) / len(t.Order)
		}
	}
	return count
}
