package host

import (
	"os"
	"path/filepath"
)

// NearCPUs lists the CPUs that are closest to the adapters under an interface.
func NearCPUs(iface string) (cpus []int) {
	for _, adapter := range Adapters(iface) {
		_, bus := driverOf(adapter)
		cpus = append(cpus, nearCPUs("/", adapter, bus)...)
	}
	return cpus
}

// nearCPUs climbs from a device to the PCI function that has the list: virtio's is one level up,
// and USB's several. The bus address comes first, because sysfs may show another namespace's names.
func nearCPUs(root, adapter, bus string) []int {
	for _, start := range []string{pciDir(bus), "sys/class/net/" + adapter + "/device"} {
		dir, err := filepath.EvalSymlinks(filepath.Join(root, start))
		for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if list := (files{os.DirFS(dir)}).text("local_cpulist"); list != "" {
				return ParseCPUs(list)
			}
		}
	}
	return nil
}
