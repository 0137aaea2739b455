// Package version names this build.
package version

import (
	"runtime/debug"

	"github.com/rawlat/rawlat/internal/sys/hot"
)

// Both are set by the Makefile.
var (
	release = "development"
	commit  string
)

// String returns the release, the commit where it is known, and whether this is a plain build.
func String() string {
	id := commit
	if info, ok := debug.ReadBuildInfo(); ok && id == "" {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				id = setting.Value[:min(12, len(setting.Value))]
			}
		}
	}
	name := release
	if id != "" {
		name += " (commit " + id + ")"
	}
	if !hot.Tuned {
		name += ", plain build"
	}
	return name
}
