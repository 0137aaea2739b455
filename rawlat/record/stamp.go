package record

// Point is a place on a host where a message is stamped.
type Point string

// The points, in the order in which a message meets them.
const (
	Due      Point = "due"       // when an open loop should have sent it
	UserSend Point = "user_send" // before the call that sends
	// SendDone is the return of the sending call. On a software device the
	// message may be delivered by then, so it is not always on the path.
	SendDone Point = "send_done"
	QueueOut Point = "queue_out" // before the qdisc
	DevOut   Point = "dev_out"   // handed to the driver
	NICOut   Point = "nic_out"
	NICIn    Point = "nic_in"
	// DriverIn is the interrupt that announced it, or else when the driver took it from the ring.
	DriverIn Point = "driver_in"
	DevIn    Point = "dev_in"
	SocketIn Point = "socket_in" // queued on the socket
	// PollStart is the start of the poll that found the message. Like SendDone
	// it may overlap the kernel's points.
	PollStart Point = "poll_start"
	UserRecv  Point = "user_recv" // the program has the whole message
)

// Direction says which half of an exchange a stamp belongs to.
type Direction string

// The directions.
const (
	Request Direction = "request"
	Reply   Direction = "reply"
)

// Clock names one of a host's clocks.
type Clock string

// The clocks.
const (
	HostClock Clock = "host" // CLOCK_MONOTONIC as the measuring process sees it
	NICClock  Clock = "nic"
)

// Stamp is a clock's reading in nanoseconds. Only the difference of two stamps
// of one clock on one host means anything.
type Stamp int64

// Missing marks an exchange that was not stamped at a column's place.
const Missing Stamp = 0

// Place is where a stamp is taken.
type Place struct {
	Host      Role      `json:"host"`
	Direction Direction `json:"direction"`
	Point     Point     `json:"point"`
}

// Clock returns the clock that stamps this place.
func (p Place) Clock() Clock {
	if p.Point == NICIn || p.Point == NICOut {
		return NICClock
	}
	return HostClock
}

// Column holds one place's stamp for every exchange of a batch.
type Column struct {
	Place
	Stamps []Stamp
}

// Columns is a batch's stamps, at most one column a place.
type Columns []Column

// At returns the stamps of a place, or nil.
func (c Columns) At(host Role, direction Direction, point Point) []Stamp {
	for i := range c {
		if c[i].Place == (Place{host, direction, point}) {
			return c[i].Stamps
		}
	}
	return nil
}
