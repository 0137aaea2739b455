package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`) // without a colon, so not to the web
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// anchors returns the names that GitHub gives to the headings of a page.
func anchors(page []byte) (names []string) {
	for _, match := range heading.FindAllSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(string(match[1])), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	links := 0
	for _, page := range append(Pages(t), "CHANGELOG.md") {
		path := filepath.Join(testenv.Module(), page)
		text, err := os.ReadFile(path)
		rig.Must(t, err)
		for _, match := range link.FindAllStringSubmatch(string(text), -1) {
			links++
			target, file, anchor := text, match[1], match[2]
			if file != "" {
				if target, err = os.ReadFile(filepath.Join(filepath.Dir(path), file)); err != nil {
					t.Errorf("%s: %v", page, err)
					continue
				}
			}
			if anchor != "" && !slices.Contains(anchors(target), anchor) {
				t.Errorf("%s: no heading for %s#%s", page, file, anchor)
			}
		}
	}
	if links < 100 {
		t.Errorf("only %d links were found", links)
	}
}
