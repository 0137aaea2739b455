package record

// CounterChange is how far one error counter of an RDMA port moved. The counter
// is the whole port's, so it includes what other programs' traffic caused.
type CounterChange struct {
	Host   Role   `json:"host"`
	Name   string `json:"name"` // as in sysfs
	Change uint64 `json:"change"`
}
