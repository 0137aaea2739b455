package session

import (
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// notePlainBuild says so if either end runs its timed loops in a plain build.
func notePlainBuild(header *record.Header) {
	var plain []record.Role
	for _, h := range header.Hosts {
		isPlain := slices.ContainsFunc(h.Facts, func(f record.Fact) bool { return f.Name == host.PlainBuild.Name })
		if isPlain && !h.Role.Observes() {
			plain = append(plain, h.Role)
		}
	}
	if len(plain) == 0 {
		return
	}
	who := "Both ends run"
	if len(plain) == 1 {
		who = fmt.Sprintf("The %s runs", plain[0])
	}
	note := fmt.Sprintf("%s a plain build of rawlat: %s.", who, host.PlainBuild.Concern)
	header.Note(notice.PlainBuild, note)
}
