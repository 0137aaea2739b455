package socket

import (
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
)

// restarts says what some drivers do to change their timestamping. No ioctl tells, so this is
// from Linux 6.12's mlx4_en_reset_config, mlx5e_hwstamp_set, gfar_hwtstamp_set and enetc_hwtstamp_set.
var restarts = map[string]string{
	"mlx4_en":     "restarts the port",
	"mlx5_core":   "rebuilds the port's channels if CQE compression is on",
	"fsl-gianfar": "restarts the port",
	"fsl_enetc":   "rebuilds the port's rings",
}

// RestartByDriver says how hardware stamps disturb the traffic of an adapter with a driver, or returns "".
func RestartByDriver(name, driver string) string {
	if restarts[driver] == "" {
		return ""
	}
	return fmt.Sprintf("turning hardware timestamps on and off %s (%s, %s), which interrupts all its traffic; "+
		"to choose the moment, turn them on beforehand with 'hwstamp_ctl -i %[2]s -t 1 -r 1'", restarts[driver], name, driver)
}

// Restart is RestartByDriver for the adapters under an interface of this host, if a run would change their setting.
func Restart(name string) string {
	if CheckHardwareStamps(name) != nil || !MustTurnOn(name) {
		return ""
	}
	for _, adapter := range host.Adapters(name) {
		if path, err := host.Link(adapter); err == nil && restarts[path.Driver] != "" {
			return RestartByDriver(adapter, path.Driver)
		}
	}
	return ""
}

func hasCarrier(name string) bool {
	link, err := netlink.LinkByName(name)
	return err == nil && link.Attrs().RawFlags&unix.IFF_LOWER_UP != 0
}

// awaitCarrier gives a port that is restarting the time to negotiate, so that the first probes are not lost.
func awaitCarrier(name string) {
	const limit = 15 * time.Second // a client waits 25 s for a flow to open
	for began := time.Now(); !hasCarrier(name) && time.Since(began) < limit; {
		time.Sleep(20 * time.Millisecond)
	}
}
