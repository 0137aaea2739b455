package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/host"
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
func kernelStamps(stamper probe.Stamper, interfaces []Interface) Ability {
	a := ability(string(stamper.Source()), privilege.Use(stamper.Load))
	if !a.Available {
		return a
	}
	var limits []string
	reach := host.Reach{In: host.AtInterrupt, Followed: true}
	_, noTypes := bpf.Types()
	if lacks := !holds(unix.CAP_PERFMON) && !holds(unix.CAP_SYS_ADMIN); lacks || noTypes != nil {
		missing := "the kernel's BTF"
		if lacks {
			missing = "CAP_PERFMON"
		}
		limits = append(limits, "but without "+missing+", TCP and the handshake are split less finely")
		reach.Out, reach.In = host.AtQueue, host.AtTC
	}
	for _, iface := range interfaces {
		limits = append(limits, onlyBound(iface.Interface, reach)...)
	}
	a.Detail = strings.Join(limits, "; ")
	return a
}

// onlyBound says why stamps of some reach would give only a bound on network over an interface, if they would.
func onlyBound(iface string, reach host.Reach) []string {
	var names []string
	_ = privilege.Use(func() error {
		inspection := host.Inspect(netip.Addr{}, iface)
		// eBPF sees a packet enter a veth's ring.
		if reach.In == host.AtInterrupt && len(host.Adapters(iface)) == 0 {
			reach.In = host.AtRing
		}
		for _, held := range host.Unstamped(record.Prober, inspection.Outside(reach)) {
			names = append(names, held.Name)
		}
		return nil
	})
	if names == nil {
		return nil
	}
	return []string{fmt.Sprintf("on %s network is only bounded, because of its %s", iface, strings.Join(names, ", "))}
}

func socketStamps(interfaces []Interface) Ability {
	const name = string(record.SourceSocket)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		// Asking for receive stamps too would turn them on for the whole host meanwhile.
		const flags = unix.SOF_TIMESTAMPING_SOFTWARE | unix.SOF_TIMESTAMPING_TX_SOFTWARE |
			unix.SOF_TIMESTAMPING_TX_SCHED
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, flags)
	}
	if err != nil {
		return ability(name, fmt.Errorf("the kernel refuses SO_TIMESTAMPING (%w): use --stamps none", err))
	}
	limits := []string{"the receive stack and the wake-up stay together, and a handshake is not split"}
	for _, iface := range interfaces {
		reach := host.Reach{In: host.AtTimestamp}
		switch {
		case !socket.DriverStamps(iface.Interface):
			limits, reach.Out = append(limits, iface.Interface+"'s driver gives no transmit stamp"), host.AtQueue
		case iface.Driver == "bnxt_en": // bnxt_start_xmit leaves it out where it pushes a frame to the adapter
			limits, reach.Out = append(limits, iface.Interface+"'s driver stamps no short frame"), host.AtQueue
		}
		limits = append(limits, onlyBound(iface.Interface, reach)...)
	}
	if slices.ContainsFunc(interfaces, func(iface Interface) bool { return iface.Virtual }) {
		limits = append(limits, "to a peer on this kernel, TCP's network needs root")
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
		return ability(name,
			notice.Errorf(notice.Privilege, "%s can stamp, but turning that on needs root or CAP_NET_ADMIN",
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
