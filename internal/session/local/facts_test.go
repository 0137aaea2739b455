package local

import (
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/host"
)

func TestFactsAreKeptForOneInterfaceAndAWhile(t *testing.T) {
	var cache FactCache
	want := host.Describe("lo").Facts
	cache.Describe("lo").Facts[0].Value = "a session's own change"
	if got := cache.Describe("lo").Facts; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	cache.host.Name = "kept"
	if cache.Describe("lo").Name != "kept" {
		t.Error("fresh facts were read again")
	}
	cache.taken = time.Now().Add(-2 * factsLife)
	if cache.Describe("lo").Name == "kept" {
		t.Error("old facts were not read again")
	}
	if slices.Equal(cache.Describe("").Facts, want) {
		t.Error("one interface's facts were given for another")
	}
}
