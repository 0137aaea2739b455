package live

// Rotation says which flow carries each exchange of a batch. The zero Rotation gives all to the first.
type Rotation struct {
	Order []byte `json:"order"` // repeats for as long as the batch lasts
	Start int    `json:"start"` // the place of exchange 0 in it
}

// Of returns the flow of exchange i.
//
//go:nosplit
func (r *Rotation) Of(i int) int {
	if len(r.Order) == 0 {
		return 0
	}
	return int(r.Order[(r.Start+i)%len(r.Order)])
}

// From returns the rotation of the exchanges from i on.
func (r *Rotation) From(i int) Rotation { return Rotation{r.Order, r.Start + i} }

// Count returns how many of the first exchanges a flow carries.
func (r *Rotation) Count(flow, exchanges int) (count int) {
	if len(r.Order) == 0 {
		return exchanges
	}
	for i := range r.Order {
		if r.Of(i) == flow {
			count += (exchanges - i + len(r.Order) - 1) / len(r.Order)
		}
	}
	return count
}
