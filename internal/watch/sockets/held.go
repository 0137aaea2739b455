package sockets

import (
	"slices"

	"github.com/rawlat/rawlat/internal/watch/procs"
)

// Held is the sockets that a job has open at one moment, by their cookies. It
// serves in place of a Ledger where the job keeps its connections, as an MPI library does.
type Held map[uint64]Usage

// ReadHeld reads what each of a job's sockets has carried so far.
func ReadHeld(open procs.Open) (Held, error) {
	held := Held{}
	err := dump(func(s Socket) {
		socket, ours := open.Sockets[s.inode]
		switch {
		case !ours:
		case socket.Launcher || slices.Contains(open.Launchers, s.Peer):
			held[s.cookie] = Usage{s.Flow, Launcher, s.bytes}
		default:
			held[s.cookie] = Usage{s.Flow, Job, s.bytes}
		}
	})
	return held, err
}

// Since returns what the sockets have carried since an earlier reading.
func (h Held) Since(before Held) (usages []Usage) {
	for cookie, usage := range h {
		usage.Bytes = usage.Bytes.Since(before[cookie].Bytes)
		usages = append(usages, usage)
	}
	return usages
}
