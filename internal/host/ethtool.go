package host

import (
	"math"
	"runtime"
	"sync"
	"unsafe"

	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/record"
)

// ask puts a question to the driver of an interface in the calling thread's network namespace.
// None of those here needs privilege.
func ask[Answer any](iface string, question func(*ethtool.Ethtool, string) (Answer, error)) (answer Answer, err error) {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return answer, err
	}
	defer tool.Close()
	onFixedStack(func() { answer, err = question(tool, iface) })
	return answer, err
}

// onFixedStack calls f on a stack that does not move. The library hands the kernel the address of a local variable
// as a plain number, which would be stale if the stack grew on the way, or if the collector shrank it.
func onFixedStack(f func()) {
	var done sync.WaitGroup
	done.Go(func() {
		// This makes a new stack 64 KB. Half of that is then free, and one that is over a quarter full is not shrunk.
		var ballast [33 << 10]byte
		f()
		runtime.KeepAlive(&ballast)
	})
	done.Wait()
}

// driverOf returns the driver's name and the adapter's bus address, either of which may be empty.
func driverOf(iface string) (name, bus string) {
	info, _ := ask(iface, (*ethtool.Ethtool).DriverInfo)
	return info.Driver, info.BusInfo
}

// speedOf returns 0 when the driver does not say.
func speedOf(iface string) (speed record.BitRate, halfDuplex bool) {
	var settings ethtool.EthtoolCmd
	megabits, err := ask(iface, func(tool *ethtool.Ethtool, iface string) (uint32, error) {
		return tool.CmdGet(&settings, iface)
	})
	if err != nil || megabits == 0 || megabits == math.MaxUint32 {
		return 0, false
	}
	return record.BitRate(megabits) * 1e6, settings.Duplex == 0
}

// setting returns the first word of the answer to ETHTOOL_GFECPARAM, which the library lacks, or to ETHTOOL_GGRO,
// for which it would fetch the names of all features into a megabyte. It is 0 if the driver does not answer.
func setting(iface string, command uint32) uint32 {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	request := struct {
		name  [unix.IFNAMSIZ]byte
		words *[4]uint32
		_     [16]byte
	}{words: &[4]uint32{command}}
	copy(request.name[:unix.IFNAMSIZ-1], iface)
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	return request.words[1]
}
