package verbs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/rdma/rail"
)

// interfaceDir is replaced by tests, which cannot make an IPoIB interface.
var interfaceDir = "/sys/class/net"

func interfaceAttribute(iface, name string) string {
	text, _ := os.ReadFile(filepath.Join(interfaceDir, iface, name))
	return strings.TrimSpace(string(text))
}

// keyOfIPoIB returns the partition of an interface such as ib0.8001, or 0.
func keyOfIPoIB(iface string) rail.Key {
	key, _ := strconv.ParseUint(interfaceAttribute(iface, "pkey"), 0, 16)
	return rail.Key(key)
}

func (p place) keys(whole bool) (keys []rail.Key) {
	for _, key := range p.device.Keys(p.port.Number, whole) {
		keys = append(keys, rail.Key(key))
	}
	return keys
}

// partition finds a partition in the port's table, as a full member if it is both. Asked
// for none it takes index 0.
func (p place) partition(wanted rail.Key) (key rail.Key, index int, err error) {
	const standard rail.Key = 0xffff
	var keys []rail.Key
	for _, whole := range []bool{false, true} {
		keys = p.keys(whole)
		if len(keys) == 0 {
			keys = []rail.Key{standard}
		}
		if wanted == 0 {
			return keys[0], 0, nil
		}
		for _, key := range []rail.Key{wanted | ^standard.Partition(), wanted.Partition()} {
			if index := slices.Index(keys, key); index >= 0 {
				return key, index, nil
			}
		}
	}
	keys = slices.DeleteFunc(keys, func(key rail.Key) bool { return key.Partition() == 0 })
	return 0, 0, fmt.Errorf("%s is not in the partition %s: give --pkey one of %s", p, wanted, list(keys))
}
