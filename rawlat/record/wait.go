package record

import "time"

// Wait is how an endpoint waits for a message.
type Wait string

// The ways of waiting. docs/waiting.md describes them.
const (
	Spin     Wait = "spin"
	Block    Wait = "block"
	Epoll    Wait = "epoll"
	Uring    Wait = "uring"
	BusyPoll Wait = "busy-poll"
)

// Waits lists every way of waiting, in the order in which they are shown.
func Waits() []Wait { return []Wait{Spin, Block, Epoll, Uring, BusyPoll} }

// Spins reports whether the thread keeps its core while it waits.
func (w Wait) Spins() bool { return w == Spin || w == BusyPoll }

// Sleeps reports whether the thread gives up its core, and has to be woken.
func (w Wait) Sleeps() bool { return w == Block || w == Epoll || w == Uring }

// Usage is what a host's measuring threads used during a batch, summed over the threads.
type Usage struct {
	Wall time.Duration `json:"wall_ns"`
	CPU  time.Duration `json:"cpu_ns"`
	// Exchanges counts those that the time was spent on. It is 0 where they cannot be counted, as in a
	// steady open loop, whose rows are collected later. Only the share of the time that was CPU is then of use.
	Exchanges int `json:"exchanges,omitempty"`
	// Polled counts, for BusyPoll, the packets that the host took from a driver by busy polling.
	// That is over the batch's exchanges, and Warmup more.
	Polled int `json:"polled,omitempty"`
	Warmup int `json:"warmup,omitempty"`
}

// Plus returns the sum of two.
func (u Usage) Plus(other Usage) Usage {
	return Usage{
		Wall: u.Wall + other.Wall, CPU: u.CPU + other.CPU, Exchanges: u.Exchanges + other.Exchanges,
		Polled: u.Polled + other.Polled, Warmup: u.Warmup + other.Warmup,
	}
}
