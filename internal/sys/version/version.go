// Package version names this build.
package version

import "runtime/debug"

// Both are set by the Makefile.
var (
	release = "development"
	commit  string
)

// String returns the release and, where it is known, the commit.
func String() string {
	id := commit
	if info, ok := debug.ReadBuildInfo(); ok && id == "" {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				id = setting.Value[:min(12, len(setting.Value))]
			}
		}
	}
	if id == "" {
		return release
	}
	return release + " (commit " + id + ")"
}
