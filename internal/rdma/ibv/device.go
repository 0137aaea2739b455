package ibv

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/native"
)

// Device is an open RDMA device, with a protection domain of its own.
type Device struct {
	Name     string
	Driver   string // "rxe", or the adapter's kernel driver
	Firmware string
	Ports    []Port
	Atomics  bool
	EFA      bool // it has datagrams only, and its ports have no LID
	// Reads is how many READs and atomics a queue pair may have under way.
	Reads int
	Clock Clock

	sysfs   string
	library *Library
	context *cContext
	domain  uintptr
}

// Clock describes the counter behind completion timestamps. It is zero where there is none.
type Clock struct {
	KHz  uint64
	Mask uint64 // the counter wraps beyond this
}

// Port is one port of a Device.
type Port struct {
	Number     uint8
	State      PortState
	Ethernet   bool
	NeedsGRH   bool
	LID        uint16
	Manager    uint16 // the subnet manager's LID
	MTU        int
	MaxMessage int
	Gigabits   float64 // a second, as ibstat gives the rate
	GIDs       []GID
}

// GID is one of a port's addresses.
type GID struct {
	Index     int
	Address   netip.Addr // an IPv4 address is unmapped
	Type      GIDType
	Interface int // the index of the network interface behind a RoCE GID
}

// Devices names the InfiniBand, RoCE and EFA devices, and apart from those the iWARP ones.
func (l *Library) Devices() (names, iWARP []string) {
	for device := range l.devices {
		switch name := unix.ByteSliceToString(device.name[:]); device.transport {
		case transportIB, transportEFA:
			names = append(names, name)
		case transportIWARP:
			iWARP = append(iWARP, name)
		}
	}
	return names, iWARP
}

func (l *Library) devices(yield func(*cDevice) bool) {
	var count int32
	list := native.Call(l.listDevices, uintptr(unsafe.Pointer(&count)))
	if list == 0 { // the kernel has no RDMA support loaded
		return
	}
	defer native.Call(l.freeDevices, list)
	for _, device := range unsafe.Slice(at[*cDevice](list), count) {
		if !yield(device) {
			return
		}
	}
}

// Open opens a device by name.
func (l *Library) Open(name string) (*Device, error) {
	for device := range l.devices {
		if unix.ByteSliceToString(device.name[:]) != name {
			continue
		}
		context, err := l.create("opening "+name, l.openDevice, addressOf(device))
		if err != nil {
			return nil, err
		}
		sysfs := unix.ByteSliceToString(device.sysfs[:])
		d := &Device{
			Name: name, Driver: driver(sysfs), EFA: device.transport == transportEFA,
			sysfs: sysfs, library: l, context: at[cContext](context),
		}
		if err = d.describe(); err == nil {
			d.domain, err = l.create("making a protection domain on "+name, l.allocPD, context)
		}
		if err != nil {
			return nil, errors.Join(err, d.Close())
		}
		return d, nil
	}
	return nil, fmt.Errorf("opening %s: %w", name, unix.ENODEV)
}

func driver(sysfs string) string {
	if _, err := os.Stat(filepath.Join(sysfs, "parent")); err == nil { // only rxe has this attribute
		return "rxe"
	}
	link, err := os.Readlink(filepath.Join(sysfs, "device", "driver"))
	if err != nil {
		return "unknown"
	}
	return filepath.Base(link)
}

// extension returns the provider's newer entry points, all nil if it has none.
func (d *Device) extension() cExtension {
	extension := (*cExtension)(unsafe.Add(unsafe.Pointer(d.context), -int(unsafe.Sizeof(cExtension{}))))
	if d.context.abi != ^uintptr(0) || extension.size < unsafe.Sizeof(cExtension{})+unsafe.Sizeof(cContext{}) {
		return cExtension{}
	}
	return *extension
}

func (d *Device) describe() error {
	var attr cDeviceAttr
	context := addressOf(d.context)
	query := d.extension().queryDevice
	if query == 0 || int32(native.Call(query, context, 0, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))) != 0 {
		attr = cDeviceAttr{}
		if err := check("querying "+d.Name,
			int32(native.Call(d.library.queryDevice, context, uintptr(unsafe.Pointer(&attr))))); err != nil {
			return err
		}
	}
	d.Firmware = unix.ByteSliceToString(attr.firmware[:])
	d.Atomics = attr.atomics != 0
	d.Reads = int(min(attr.readsPosted, attr.readsAnswered, 16))
	if attr.clockKHz != 0 && attr.clockMask != 0 && d.extension().createCQ != 0 {
		d.Clock = Clock{KHz: attr.clockKHz, Mask: attr.clockMask}
	}
	tableSize := 0
	for i := range attr.ports {
		var port cPortAttr
		if err := check("querying a port of "+d.Name, int32(native.Call(d.library.queryPort, context, uintptr(i+1),
			uintptr(unsafe.Pointer(&port))))); err != nil {
			return err
		}
		tableSize += int(port.gids)
		gigabits, known := d.gigabits(i + 1)
		if !known {
			gigabits = lanes[port.width] * laneGigabits[port.speed]
		}
		d.Ports = append(d.Ports, Port{
			Number: i + 1, State: PortState(port.state), Ethernet: port.linkLayer == linkEthernet,
			NeedsGRH: port.flags&portNeedsGRH != 0, LID: port.lid, MTU: 128 << port.mtu,
			MaxMessage: int(port.maxMessage), Gigabits: gigabits, Manager: port.manager,
		})
	}
	return d.readGIDs(tableSize)
}

var (
	lanes        = map[uint8]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	laneGigabits = map[uint8]float64{1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100}
)

func (d *Device) readGIDs(tableSize int) error {
	const mostEntries = 2047 // the kernel takes the table's length in bytes as 16 bits
	entries := make([]cGIDEntry, min(max(tableSize, 1), mostEntries))
	count := int32(native.Call(d.library.queryGIDs, addressOf(d.context), uintptr(unsafe.Pointer(&entries[0])),
		uintptr(len(entries)), 0, unsafe.Sizeof(entries[0])))
	if count < 0 {
		return check("reading the GIDs of "+d.Name, count)
	}
	for _, entry := range entries[:count] {
		port := &d.Ports[entry.port-1]
		port.GIDs = append(port.GIDs,
			GID{int(entry.index), netip.AddrFrom16(entry.gid).Unmap(), GIDType(entry.kind), int(entry.ifindex)})
	}
	return nil
}

// Describe returns the library's words for a completion status.
func (d *Device) Describe(status Status) string {
	return unix.BytePtrToString(at[byte](native.Call(d.library.describeStatus, uintptr(status))))
}

// Close closes a device whose queues and memory are closed.
func (d *Device) Close() error {
	return errors.Join(release("a protection domain", d.library.freePD, d.domain),
		release(d.Name, d.library.closeDevice, addressOf(d.context)))
}

// release calls a destructor, unless the object was never made.
func release(what string, destructor, object uintptr) error {
	if object == 0 {
		return nil
	}
	return check("closing "+what, int32(native.Call(destructor, object)))
}
