package host

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/safchain/ethtool"

	"github.com/vishvananda/netlink"
)

func TestIntelsModesAreNotTakenForTimes(t *testing.T) {
	for _, c := range []struct {
		driver string
		micros uint32
		want   string
	}{
		{"e1000e", 3, "adaptive"}, {"igb", 3, "adaptive"}, {"ixgbe", 1, "adaptive"},
		{"ixgbe", 3, "rx-usecs 3, rx-frames 0"}, {"mlx5_core", 1, "rx-usecs 1, rx-frames 0"},
	} {
		fact := coalescing(ethtool.Coalesce{RxCoalesceUsecs: c.micros}, "x", c.driver)
		if fact.Value != c.want || fact.Concern == "" {
			t.Errorf("%s at %d: %+v", c.driver, c.micros, fact)
		}
	}
}

func TestSysfsIsReadOnlyForTheSameDevice(t *testing.T) {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		t.Fatal(err)
	}
	if n := pollingOf(lo)[0]; !n.known {
		t.Errorf("loopback gave %+v", n)
	}
	lo.Attrs().HardwareAddr = net.HardwareAddr{2, 0, 0, 0, 0, 9}
	inSysfs(lo, func(files) { t.Error("another device of the same name was read") })
}

func TestVirtioHasTheCPUsOfItsPCIFunction(t *testing.T) {
	root := t.TempDir()
	function, class := filepath.Join(root, "sys/devices/pci0/0000:00:03.0"), filepath.Join(root, "sys/class/net/eth0")
	for _, err := range []error{
		os.MkdirAll(function+"/virtio0", 0o755), os.MkdirAll(class, 0o755),
		os.WriteFile(function+"/local_cpulist", []byte("4-5\n"), 0o644),
		os.Symlink(function+"/virtio0", class+"/device"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if cpus := nearCPUs(root, "eth0", ""); !slices.Equal(cpus, []int{4, 5}) {
		t.Errorf("the near CPUs are %v", cpus)
	}
}
