package turns

import (
	"cmp"
	"errors"
	"io"
	"os"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// maxConnections bounds the one table that grows with a trace, at some 40 bytes a connection.
const maxConnections = 1 << 21

// ends says which ends of a connection a host has.
type ends uint8

const (
	connecting ends = 1 << iota
	accepting
	bothEnds = connecting | accepting
)

func endOf(c record.Connection) ends {
	if c.Connected {
		return connecting
	}
	return accepting
}

// endKey names one end of a connection.
type endKey struct {
	key       uint64
	connected bool
}

// offsets is how far an end's two streams had come.
type offsets struct{ sent, received int64 }

// of returns that of the requests, for an end of the given kind.
func (o offsets) of(end int) int64 {
	if end == client {
		return o.sent
	}
	return o.received
}

type deviceID struct {
	namespace uint32
	index     uint16
}

// These are above what a trace describes.
const mostDevices, mostHolders = 1 << 13, 16

// source is one host's part of a trace file.
type source struct {
	path   string
	length int64 // of the file when it was first read, since a trace may still be running
	index  int   // of the host in the file
	header record.Header
	host   record.Host

	ends             map[uint64]ends    // by Connection.Key
	takenUp          map[endKey]offsets // of the connections that are older than the trace
	devices          map[deviceID]*record.Device
	cost             *record.TraceCost
	command          *record.Period
	began, ended     record.Stamp
	lost, unfollowed int64
	unexplained      int64 // the overflow of its Activity
	trailer          *record.Trailer
}

// reader reads a source's stretches.
type reader struct {
	*record.Reader
	io.Closer
	source *source
	events *event.Unpacker
}

func (s *source) open() (*reader, error) {
	in, err := os.Open(s.path)
	if err != nil {
		return nil, err
	}
	file, err := record.NewReader(io.LimitReader(in, s.length))
	if err != nil {
		in.Close()
		return nil, err
	}
	return &reader{file, in, s, event.NewUnpacker(s.header.Format)}, nil
}

// next returns the next stretch of any host, or nil at the end.
func (r *reader) next() (*record.Events, error) {
	for {
		entry, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		if err != nil || entry.Events != nil {
			return entry.Events, err
		}
	}
}

// each visits the rest of the stretches.
func (r *reader) each(visit func(*record.Events) error) error {
	for {
		stretch, err := r.next()
		if err != nil || stretch == nil {
			return err
		}
		if err := visit(stretch); err != nil {
			return err
		}
	}
}

// ErrNoTrace is the error for a file of another kind, and for a pipe, which is left unread.
var ErrNoTrace = errors.New("a trace is read several times, so it must be a plain file: save it first")

// survey reads a file once, for the connections of each of its hosts.
func survey(path string) ([]*source, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, ErrNoTrace
	}
	file, err := (&source{path: path, length: info.Size()}).open()
	if err != nil {
		return nil, ErrNoTrace // whoever reads it next says what is wrong
	}
	defer file.Close()
	header := file.Header
	if header.Kind != record.KindTrace {
		return nil, ErrNoTrace
	}
	if header.Trace == nil || len(header.Hosts) == 0 || len(header.Hosts) > 2 {
		return nil, errors.New("the file is corrupt: a trace says what it followed, on one host or two")
	}
	var sources []*source
	for i, host := range header.Hosts {
		sources = append(sources, &source{
			path: path, length: info.Size(), index: i, header: header, host: host,
			ends: map[uint64]ends{}, takenUp: map[endKey]offsets{}, devices: map[deviceID]*record.Device{},
		})
	}
	err = file.each(func(stretch *record.Events) error {
		if uint(stretch.Host) >= uint(len(sources)) {
			return errors.New("the file is corrupt: it has events of a host that its header lacks")
		}
		sources[stretch.Host].note(stretch)
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, s := range sources {
		s.trailer = file.Trailer
	}
	return sources, nil
}

func (s *source) note(stretch *record.Events) {
	s.lost, s.unfollowed = s.lost+int64(stretch.Lost), s.unfollowed+int64(stretch.Unfollowed)
	if stretch.Activity != nil {
		s.unexplained += int64(stretch.Activity.Overflow)
	}
	if s.began == record.Missing {
		s.began = stretch.Clock
	} else if stretch.Clock != record.Missing {
		s.ended = stretch.Clock
	}
	s.cost, s.command = cmp.Or(stretch.Cost, s.cost), cmp.Or(stretch.Command, s.command)
	for _, device := range stretch.Devices {
		if len(s.devices) < mostDevices {
			device.Holders = device.Holders[:min(len(device.Holders), mostHolders)]
			s.devices[deviceID{device.Namespace, device.Index}] = &device
		}
	}
	for _, c := range stretch.Opened {
		if s.ends[c.Key] == 0 && len(s.ends) == maxConnections {
			s.unfollowed++
			continue
		}
		s.ends[c.Key] |= endOf(c)
		if c.Sent+c.Received > 0 && len(s.takenUp) < maxOpen {
			s.takenUp[endKey{c.Key, c.Connected}] = offsets{c.Sent, c.Received}
		}
	}
}

// holders names the software between the stamps at an interface and the wire. A trace that inspects its
// interfaces, and could not find this one, has no evidence that there is none.
func (s *source) holders(id deviceID) []string {
	if device := s.devices[id]; device != nil {
		return device.Holders
	}
	if s.cost == nil {
		return nil
	}
	return []string{"unknown device"}
}

// sharesKernel reports whether two hosts are namespaces of one machine.
func (s *source) sharesKernel(other *source) bool {
	return s == other || s.host.BootID != "" && s.host.BootID == other.host.BootID
}

// ofJob reports whether the trace is of a parallel job, whose connections have no client.
func (s *source) ofJob() bool {
	return s.header.Trace.Launcher || s.header.Trace.Rank != nil && s.header.Trace.Rank.Size > 1
}

// madeTo counts the connections that this host made and the other accepted.
func (s *source) madeTo(other *source) (count int) {
	for key, own := range s.ends {
		if own&connecting != 0 && other.ends[key]&accepting != 0 {
			count++
		}
	}
	return count
}
