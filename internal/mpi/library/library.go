// Package library finds the MPI library that belongs to the launcher, loads it and calls it.
// It is for a job of two ranks, and for a process that does nothing else.
package library

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/native"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Library is a loaded MPI library. All calls but Abort must come from the thread that called Init.
type Library struct {
	record.Library
	Rank, Size int // set by Init

	handles
	init, finalize, abort, commRank, commSize, setErrhandler uintptr
	send, recv, iprobe, errorString                          uintptr

	status [8]uint64 // room for any library's MPI_Status
}

// tag is that of osu_latency's messages.
const tag = 1

// Load loads the library that the user has named, or else the one that suits the launcher.
func Load(named string) (*Library, error) {
	candidates := []candidate{{named, "--mpi-library names it"}}
	if named == "" {
		candidates = lookAround().candidates()
	}
	var failures []string
	for _, c := range candidates {
		loaded, err := native.Open(c.name, native.Global)
		if errors.Is(err, native.ErrStatic) {
			return nil, err
		} else if err != nil {
			failures = append(failures, err.Error())
			continue
		}
		l := &Library{Library: record.Library{Reason: c.reason}}
		if err := l.bind(loaded); err != nil {
			return nil, fmt.Errorf("cannot use %s: %w; name the MPI library with --mpi-library", c.name, err)
		}
		return l, nil
	}
	return nil, fmt.Errorf("cannot load the MPI library (%s): name its libmpi.so with --mpi-library",
		strings.Join(failures, "; "))
}

func (l *Library) bind(loaded native.Library) error {
	own, err := loaded.Symbol("PMPI_Init")
	if err != nil {
		return errors.New("it is no MPI library")
	}
	if first, _ := native.Process.Symbol("PMPI_Init"); first != own {
		return fmt.Errorf("LD_PRELOAD has loaded another MPI library, %s", fileOf(first))
	}
	var getVersion uintptr
	if err := resolve(map[string]*uintptr{
		"MPI_Init": &l.init, "MPI_Finalize": &l.finalize, "MPI_Abort": &l.abort,
		"MPI_Comm_rank": &l.commRank, "MPI_Comm_size": &l.commSize, "MPI_Comm_set_errhandler": &l.setErrhandler,
		"MPI_Send": &l.send, "MPI_Recv": &l.recv, "MPI_Iprobe": &l.iprobe,
		"MPI_Error_string": &l.errorString, "MPI_Get_library_version": &getVersion,
	}); err != nil {
		return err
	}
	var text [8192]byte // the largest MPI_MAX_LIBRARY_VERSION_STRING
	var length int32
	native.Call(getVersion, uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length)))
	version := unix.ByteSliceToString(text[:])
	l.Path, l.Version = fileOf(own), firstLine(version)
	l.handles, err = findHandles(version)
	return err
}

// firstLine cuts a library's account of itself down to its name and version.
func firstLine(version string) string {
	line, _, _ := strings.Cut(version, "\n")
	line, _, _ = strings.Cut(line, ", package:")
	return strings.Replace(strings.Join(strings.Fields(line), " "), " Version:", "", 1)
}

// fileOf returns the path of the library that holds a symbol.
func fileOf(symbol uintptr) string {
	var info struct { // Dl_info
		file *byte
		_    [3]uintptr
	}
	if dladdr, err := native.Process.Symbol("dladdr"); err == nil {
		native.Call(dladdr, symbol, uintptr(unsafe.Pointer(&info)))
	}
	return unix.BytePtrToString(info.file)
}

// Init joins the job. Errors are from then on returned: by default the library would have the launcher end both ranks.
func (l *Library) Init() error {
	if err := l.Check("MPI_Init", int32(native.Call(l.init, 0, 0))); err != nil {
		return err
	}
	native.UseSignalStacks()
	var rank, size int32
	native.Call(l.setErrhandler, l.world, l.errorsReturn)
	native.Call(l.commRank, l.world, uintptr(unsafe.Pointer(&rank)))
	native.Call(l.commSize, l.world, uintptr(unsafe.Pointer(&size)))
	l.Rank, l.Size = int(rank), int(size)
	return nil
}

// Send prepares an MPI_Send to the other rank. The buffer must lie outside Go's heap: a library keeps
// buffers registered with the adapter until C's allocator frees them, and would not notice Go's doing so.
func (l *Library) Send(buffer []byte) native.Prepared {
	return native.Prepare(l.send, addressOf(buffer), uintptr(len(buffer)), l.char, l.peer(), tag, l.world)
}

// Receive prepares an MPI_Recv from the other rank. The buffer is as for Send.
func (l *Library) Receive(buffer []byte) native.Prepared {
	status := uintptr(unsafe.Pointer(&l.status))
	return native.Prepare(l.recv, addressOf(buffer), uintptr(len(buffer)), l.char, l.peer(), tag, l.world, status)
}

func (l *Library) peer() uintptr { return uintptr(1 - l.Rank) }

func addressOf(buffer []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buffer))) }

// Do makes a prepared call outside a timed loop.
func (l *Library) Do(name string, c native.Prepared) error {
	return l.Check(name, int32(native.Call(c.Function, c.Args[:]...)))
}

// Progress lets the library get on with what it has queued, which it does only while it is being called.
func (l *Library) Progress() {
	var found int32
	native.Call(l.iprobe, l.peer(), tag, l.world, uintptr(unsafe.Pointer(&found)), uintptr(unsafe.Pointer(&l.status)))
}

// Finalize leaves the job. It may wait for the other rank to do so.
func (l *Library) Finalize() error { return l.Check("MPI_Finalize", int32(native.Call(l.finalize))) }

// Abort has the launcher end every rank.
func (l *Library) Abort() { native.Call(l.abort, l.world, 1) }

// Check makes an error of what a call returned.
func (l *Library) Check(name string, result int32) error {
	if result == 0 {
		return nil
	}
	var text [1024]byte // over any MPI_MAX_ERROR_STRING
	var length int32
	native.Call(l.errorString, uintptr(result), uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length)))
	return fmt.Errorf("%s failed: %s", name, strings.Join(strings.Fields(unix.ByteSliceToString(text[:])), " "))
}
