package watch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/host/launcher"
)

// CheckExpected refuses a value of --expect that names links which this host lacks. A nil list expects nothing.
func CheckExpected(expected []string) error {
	if expected == nil {
		return nil
	}
	if len(expected) == 0 {
		return errors.New("--expect is empty: name an interface or RDMA device")
	}
	names := Names()
	absent := slices.DeleteFunc(slices.Clone(expected), func(name string) bool { return slices.Contains(names, name) })
	// The hosts of one job may name the same network differently, so a rank needs only one name of a list.
	_, isRank := launcher.Self()
	if len(absent) == 0 || isRank && len(absent) < len(expected) {
		return nil
	}
	return fmt.Errorf("--expect: this host has no interface or RDMA device %q; it has %s",
		absent[0], strings.Join(names, ", "))
}
