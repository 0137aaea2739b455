package notice_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEveryCodeIsDocumented(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	pages := read("../../docs/reference/codes.md")
	files, _ := filepath.Glob("*.go")
	found := 0
	for _, file := range files {
		for _, match := range regexp.MustCompile(`record\.Code = "([^"]+)"`).FindAllStringSubmatch(read(file), -1) {
			if found++; !strings.Contains(pages, "`"+match[1]+"`") {
				t.Errorf("docs/reference/codes.md lacks %s, of %s", match[1], file)
			}
		}
	}
	if found == 0 {
		t.Error("no code was found")
	}
}
