package control

import "testing"

func TestSplitAddress(t *testing.T) {
	for address, want := range map[string][2]string{
		"node2": {"node2", "7"}, "node2:80": {"node2", "80"}, ":80": {"", "80"}, "": {"", "7"},
		"2001:db8::1": {"2001:db8::1", "7"}, "[2001:db8::1]": {"2001:db8::1", "7"},
		"[fe80::1%eth0]:80": {"fe80::1%eth0", "80"},
	} {
		if host, port := SplitAddress(address, "7"); [2]string{host, port} != want {
			t.Errorf("%q is split into %q and %q, want %q", address, host, port, want)
		}
	}
}
