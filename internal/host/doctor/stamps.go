package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// automatic is the source that --stamps auto takes: the stamper's if it loads, or else the socket's.
func automatic(stamper, socket Ability) record.Source {
	switch {
	case stamper.Available:
		return record.Source(stamper.Name)
	case socket.Available:
		return record.SourceSocket
	}
	return record.SourceNone
}

// kernelStamps also says what is lost without the tracepoints, which a run attaches only if it can.
func kernelStamps(stamper probe.Stamper) Ability {
	a := ability(string(stamper.Source()), privilege.Use(stamper.Load))
	const lost = ", a host's own queue may count as network, and TCP and the handshake are split less finely"
	if !a.Available {
		return a
	}
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		a.Detail = "but without the kernel's BTF" + lost
	} else if !holds(unix.CAP_PERFMON) && !holds(unix.CAP_SYS_ADMIN) {
		a.Detail = "but without CAP_PERFMON" + lost
	}
	return a
}

func socketStamps(interfaces []Interface) Ability {
	const name = string(record.SourceSocket)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		// Asking for receive stamps too would turn them on for the whole host meanwhile.
		const flags = unix.SOF_TIMESTAMPING_SOFTWARE | unix.SOF_TIMESTAMPING_TX_SOFTWARE | unix.SOF_TIMESTAMPING_TX_SCHED
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, flags)
	}
	if err != nil {
		return ability(name, fmt.Errorf("the kernel refuses SO_TIMESTAMPING (%w): use --stamps none", err))
	}
	limits := []string{"the receive stack and the wake-up stay together, and a handshake is not split"}
	for _, iface := range interfaces {
		switch {
		case !socket.DriverStamps(iface.Interface):
			limits = append(limits, iface.Interface+"'s driver gives no transmit stamp, so network starts before its queue")
		case iface.Driver == "bnxt_en": // bnxt_start_xmit leaves it out where it pushes a frame to the adapter
			limits = append(limits, iface.Interface+"'s driver stamps no short frame, so their network starts before its queue")
		}
	}
	if slices.ContainsFunc(interfaces, func(iface Interface) bool { return iface.Virtual }) {
		limits = append(limits, "to a peer on this kernel, TCP's network holds the input firewall")
	}
	return Ability{Name: name, Available: true, Detail: strings.Join(limits, "; ")}
}

func hardwareStamps(interfaces []Interface) Ability {
	const name = string(record.SourceHardware)
	var able, barred, faults, restarts []string
	for _, iface := range interfaces {
		switch err := socket.CheckHardwareStamps(iface.Interface); {
		case err != nil:
			faults = append(faults, err.Error())
		case socket.MustTurnOn(iface.Interface) && !holds(unix.CAP_NET_ADMIN):
			barred = append(barred, iface.Interface)
		default:
			able = append(able, iface.Interface)
			if restart := socket.Restart(iface.Interface); restart != "" {
				restarts = append(restarts, restart)
			}
		}
	}
	switch {
	case able != nil:
		on := "on " + strings.Join(able, ", ") + ", by the driver's word"
		return Ability{Name: name, Available: true, Detail: strings.Join(append([]string{on}, restarts...), "; ")}
	case barred != nil:
		return ability(name, notice.Errorf(notice.Privilege, "%s can stamp, but turning that on needs root or CAP_NET_ADMIN",
			strings.Join(barred, ", ")))
	}
	return ability(name, notice.Errorf(notice.NoHardwareStamps, "%s", append(faults, "no interface is up")[0]))
}

// holds reports whether a run would have a capability.
func holds(capability int) bool {
	held := false
	_ = privilege.Use(func() error {
		held = privilege.Holds(capability)
		return nil
	})
	return held
}
