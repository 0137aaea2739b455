package host

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/record"
)

// The structures are those of linux/ethtool.h. None of these requests needs privilege.

type ethtoolSettings struct {
	cmd       uint32
	_         [2]uint32
	speedLow  uint16
	duplex    uint8
	_         [13]byte
	speedHigh uint16
	_         [14]byte
}

type ethtoolCoalesce struct {
	cmd        uint32
	rxMicros   uint32
	rxFrames   uint32
	_          [7]uint32
	adaptiveRX uint32
	_          [12]uint32
}

type ethtoolValue struct{ cmd, value uint32 }

type ethtoolFEC struct {
	cmd    uint32
	active uint32
	_      [2]uint32
}

// ethtool asks the driver of an interface in the calling thread's network namespace.
func ethtool[T any](iface string, request *T) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	ifreq := struct {
		name [unix.IFNAMSIZ]byte
		data *T
		_    [16]byte
	}{data: request}
	copy(ifreq.name[:unix.IFNAMSIZ-1], iface)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&ifreq)))
	if errno != 0 {
		return errno
	}
	return nil
}

// driverOf returns the driver's name and the adapter's bus address, either of which may be empty.
func driverOf(iface string) (name, bus string) {
	info := unix.EthtoolDrvinfo{Cmd: unix.ETHTOOL_GDRVINFO}
	if ethtool(iface, &info) != nil {
		return "", ""
	}
	return unix.ByteSliceToString(info.Driver[:]), unix.ByteSliceToString(info.Bus_info[:])
}

// speedOf returns 0 when the driver does not say.
func speedOf(iface string) (speed record.BitRate, halfDuplex bool) {
	settings := ethtoolSettings{cmd: unix.ETHTOOL_GSET}
	if ethtool(iface, &settings) != nil {
		return 0, false
	}
	megabits := uint32(settings.speedHigh)<<16 | uint32(settings.speedLow)
	if megabits == 0 || megabits == math.MaxUint32 || megabits == math.MaxUint16 {
		return 0, false
	}
	return record.BitRate(megabits) * 1e6, settings.duplex == 0
}
