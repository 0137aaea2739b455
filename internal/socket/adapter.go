package socket

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
)

// stampingAdapter is a NIC that has been told to stamp every packet. The
// setting belongs to the whole device, so this process's endpoints share it.
type stampingAdapter struct {
	name       string
	device     stampControl
	holders    int
	was, given unix.HwTstampConfig
	oneAtATime atomic.Bool // see latch
}

// stampControl is a device's hardware timestamping ioctls.
type stampControl interface {
	abilities() (*unix.EthtoolTsInfo, error)
	get() (*unix.HwTstampConfig, error)
	// set leaves in config what the driver made of it.
	set(config *unix.HwTstampConfig) error
}

var (
	adapterLock sync.Mutex
	adapters    = map[string]*stampingAdapter{}
)

func holdAdapter(name string) (*stampingAdapter, error) {
	adapterLock.Lock()
	defer adapterLock.Unlock()
	adapter := adapters[name]
	if adapter == nil {
		adapter = &stampingAdapter{name: name, device: interfaceControl(name)}
		wasUp := hasCarrier(name)
		if err := adapter.enable(); err != nil {
			return nil, err
		}
		if wasUp {
			awaitCarrier(name)
		}
		adapters[name] = adapter
	}
	adapter.holders++
	return adapter, nil
}

func (a *stampingAdapter) release() error {
	adapterLock.Lock()
	defer adapterLock.Unlock()
	a.holders--
	if a.holders > 0 {
		return nil
	}
	delete(adapters, a.name)
	return a.restore()
}

// CheckHardwareStamps says why an interface cannot stamp probes, and changes nothing.
func CheckHardwareStamps(name string) error { return canStamp(name, interfaceControl(name)) }

func canStamp(name string, device stampControl) error {
	const needed = unix.SOF_TIMESTAMPING_TX_HARDWARE | unix.SOF_TIMESTAMPING_RX_HARDWARE |
		unix.SOF_TIMESTAMPING_RAW_HARDWARE
	info, err := device.abilities()
	if err != nil || info.So_timestamping&needed != needed {
		return fmt.Errorf("%s has no hardware timestamps (see 'ethtool -T %[1]s'): use --stamps auto", name)
	}
	if info.Rx_filters&(1<<unix.HWTSTAMP_FILTER_ALL) == 0 {
		return fmt.Errorf("%s stamps only PTP packets in hardware (see 'ethtool -T %[1]s'): use --stamps auto", name)
	}
	return nil
}

// DriverStamps reports whether an interface's driver promises a software stamp for what it sends.
func DriverStamps(name string) bool {
	info, err := interfaceControl(name).abilities()
	return err == nil && info.So_timestamping&unix.SOF_TIMESTAMPING_TX_SOFTWARE != 0
}

// MustTurnOn reports whether a run with hardware stamps would change an interface's setting.
func MustTurnOn(name string) bool {
	current, err := interfaceControl(name).get()
	return err == nil && widened(*current) != *current
}

// widened takes nothing from a setting, because ptp4l may rely on it: every
// receive filter is a subset of ALL, and the one-step modes stamp ordinary packets too.
func widened(config unix.HwTstampConfig) unix.HwTstampConfig {
	config.Rx_filter = unix.HWTSTAMP_FILTER_ALL
	if config.Tx_type == unix.HWTSTAMP_TX_OFF {
		config.Tx_type = unix.HWTSTAMP_TX_ON
	}
	return config
}

func (a *stampingAdapter) enable() error {
	if err := canStamp(a.name, a.device); err != nil {
		return err
	}
	current, err := a.device.get()
	if err != nil {
		// What cannot be read cannot be restored, so it stays as the administrator set it.
		return nil
	}
	a.was, a.given = *current, widened(*current)
	if a.given == a.was {
		return nil
	}
	if err := a.device.set(&a.given); errors.Is(err, unix.EPERM) {
		return notice.Errorf(notice.Privilege, "turning on hardware timestamps on %s needs root or CAP_NET_ADMIN", a.name)
	} else if err != nil {
		return fmt.Errorf("turning on hardware timestamps on %s: %w", a.name, err)
	}
	return nil
}

// restore leaves alone a setting that somebody else has changed since.
func (a *stampingAdapter) restore() error {
	if a.given == a.was {
		return nil
	}
	if current, err := a.device.get(); err != nil || *current != a.given {
		return err
	}
	return a.device.set(&a.was)
}

type interfaceControl string

func (name interfaceControl) abilities() (*unix.EthtoolTsInfo, error) {
	return ask(string(name), unix.IoctlGetEthtoolTsInfo)
}

func (name interfaceControl) get() (*unix.HwTstampConfig, error) {
	return ask(string(name), unix.IoctlGetHwTstamp)
}

func (name interfaceControl) set(config *unix.HwTstampConfig) error {
	_, err := ask(string(name), func(fd int, name string) (*unix.HwTstampConfig, error) {
		return config, unix.IoctlSetHwTstamp(fd, name, config)
	})
	return err
}

func ask[T unix.EthtoolTsInfo | unix.HwTstampConfig](name string, ioctl func(int, string) (*T, error)) (*T, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return ioctl(fd, name)
}
