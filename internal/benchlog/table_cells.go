package benchlog

import (
	"encoding/csv"
	"regexp"
	"strings"
)

var (
	bracketed = regexp.MustCompile(`\([^()]*\)|\[[^\[\]]*\]`)
	loneUnit  = regexp.MustCompile(`(?i)(\d) ([num]?s|[num]?secs?|[kmg]i?b?|b|bytes?|[kmg]i?b(?:it)?(?:/s|ps))(\s|$)`)
)

// delimiterOf returns what separates a heading's cells, or a space.
func delimiterOf(heading string) rune {
	for _, delimiter := range "|;," {
		if strings.ContainsRune(strings.Trim(bracketed.ReplaceAllString(heading, ""), " |"), delimiter) {
			return delimiter
		}
	}
	if strings.Contains(strings.TrimSpace(heading), "\t") {
		return '\t'
	}
	return ' '
}

func splitCells(text string, delimiter rune) []string {
	var cells []string
	if delimiter == '\t' && !strings.Contains(strings.TrimSpace(text), "\t") {
		delimiter = ' '
	}
	switch delimiter {
	case ' ':
		return strings.Fields(loneUnit.ReplaceAllString(text, "$1$2$3"))
	case '\t': // tabs that align are doubled at will
		cells = strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == '\t' })
	case '|':
		cells = strings.Split(strings.Trim(text, " \t|"), "|")
	default:
		reader := csv.NewReader(strings.NewReader(text))
		reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = delimiter, true, true
		cells, _ = reader.Read()
	}
	for i := range cells {
		cells[i] = strings.Trim(cells[i], " \t*`'\"")
	}
	return cells
}
