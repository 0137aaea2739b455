package route

import (
	"math"
	"net"
	"testing"
)

func TestInterfacesAreNamedByIndex(t *testing.T) {
	loopback, err := net.InterfaceByName("lo")
	if err != nil {
		t.Fatal(err)
	}
	for index, want := range map[int]string{loopback.Index: "lo", math.MaxInt32: ""} {
		if got := nameOf(index); got != want {
			t.Errorf("interface %d is %q, want %q", index, got, want)
		}
	}
}
