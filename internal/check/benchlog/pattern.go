package benchlog

import (
	"regexp"
	"strings"
	"sync"
)

// expression is compiled at its first use. At start-up, all of them would cost
// megabytes in every rawlat process, and watch runs one a rank.
type expression func() *regexp.Regexp

// pattern makes an expression in which a space is any gap between words,
// because mail wraps lines and squeezes spaces, and NUM is a printed number.
func pattern(text string) expression {
	return sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(strings.NewReplacer(" ?", `\s*`, " ", `[\s;|]+`, "NUM", `\d{1,15}(?:[.,]\d{1,15})?`).Replace(text))
	})
}

// verbatim makes an expression in which a space is a space.
func verbatim(text string) expression {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

// last returns the first group of an expression's last match, or "".
func last(e expression, text string) string {
	matches := e().FindAllStringSubmatch(text, -1)
	if matches == nil {
		return ""
	}
	return matches[len(matches)-1][1]
}
