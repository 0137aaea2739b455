package ibv

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// This file reads what verbs does not tell, or tells only in part.

func readText(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(content))
}

// Attribute returns a file of the device's PCI function, such as numa_node, or "".
func (d *Device) Attribute(name string) string {
	if d.sysfs == "" {
		return ""
	}
	return readText(d.sysfs, "device", name)
}

// Bus returns the device's PCI address, or "".
func (d *Device) Bus() string {
	for line := range strings.Lines(d.Attribute("uevent")) {
		if address, found := strings.CutPrefix(line, "PCI_SLOT_NAME="); found {
			return strings.TrimSpace(address)
		}
	}
	return ""
}

// PortDir returns a port's folder in sysfs, or "".
func (d *Device) PortDir(number uint8) string {
	if d.sysfs == "" {
		return ""
	}
	return filepath.Join(d.sysfs, "ports", strconv.Itoa(int(number)))
}

// gigabits reads a rate such as "800 Gb/sec (4X XDR)". The speed of ibv_query_port stops at NDR.
func (d *Device) gigabits(port uint8) (rate float64, known bool) {
	number, _, _ := strings.Cut(readText(d.PortDir(port), "rate"), " ")
	rate, err := strconv.ParseFloat(number, 64)
	return rate, err == nil
}

// Keys returns a port's partition keys by index; 0 is an empty entry. Each costs a command to
// the firmware and tables fill from the start, so unless whole is set it stops at a long gap.
func (d *Device) Keys(port uint8, whole bool) (keys []uint16) {
	const longGap, most = 8, 1024
	for gap := 0; d.sysfs != "" && len(keys) < most && (whole || gap < longGap); {
		key, err := strconv.ParseUint(readText(d.PortDir(port), "pkeys", strconv.Itoa(len(keys))), 0, 16)
		if err != nil {
			break
		}
		gap++
		if key&0x7fff != 0 {
			gap = 0
		}
		keys = append(keys, uint16(key))
	}
	return keys
}

// Manages reports whether the device is there only to manage switches. That is the subnet management
// device of a multi-plane ConnectX-8, or an HGX board's bridge to its NVSwitches, whose mark only root can read.
func (d *Device) Manages() bool {
	if strings.HasPrefix(d.Name, "smi") {
		return true
	}
	if d.sysfs == "" || len(d.Ports) == 0 || d.Ports[0].Ethernet || d.EFA {
		return false
	}
	data, _ := os.ReadFile(filepath.Join(d.sysfs, "device", "vpd"))
	return bytes.Contains(data, []byte("SW_MNG"))
}
