package benchlog

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"strings"
)

var (
	bracketed = verbatim(`\([^()]*\)|\[[^\[\]]*\]`)
	loneUnit  = verbatim(`(?i)(\d) ([num]?s|[num]?secs?|[kmg]i?b?|b|bytes?|[kmg]i?b(?:it)?(?:/s|ps))(\s|$)`)
)

// delimiterOf returns what separates a heading's cells, or a space.
func delimiterOf(heading string) rune {
	for _, delimiter := range "|;," {
		if strings.ContainsRune(strings.Trim(bracketed().ReplaceAllString(heading, ""), " |"), delimiter) {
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
		return strings.Fields(loneUnit().ReplaceAllString(text, "$1$2$3"))
	case '\t': // tabs that align are doubled at will
		cells = strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == '\t' })
	case '|':
		cells = strings.Split(strings.Trim(text, " \t|"), "|")
	default:
		if !strings.Contains(text, `"`) {
			cells = strings.Split(text, string(delimiter))
			break
		}
		reader := csv.NewReader(strings.NewReader(text))
		reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = delimiter, true, true
		cells, _ = reader.Read()
	}
	for i := range cells {
		cells[i] = strings.Trim(cells[i], " \t*`'\"")
	}
	return cells
}

// numberColumn reads the numbers of one column, which share a decimal mark.
type numberColumn struct {
	index int
	comma bool
}

func (n numberColumn) read(r tableRow) (f Figure, unit string, ok bool) {
	cell := quantity().FindStringSubmatch(r.cells[n.index])
	if cell == nil {
		return Figure{}, "", false
	}
	digits := withoutSpaces.Replace(cell[1])
	if n.comma {
		digits = swapMarks.Replace(digits)
	}
	f = figure(ungroup(digits))
	return f, cell[2], pointed().MatchString(digits) && f.Value < maxFigure
}

// numbersAt finds a column's decimal mark from its own cells, or else from the table's others.
func numbersAt(index int, rows []tableRow, semicolons bool) (numberColumn, error) {
	doubt := ""
	for _, ownCells := range []bool{true, false} {
		for _, r := range rows {
			for i, text := range r.cells {
				if ownCells != (i == index) || !strings.ContainsAny(text, ".,") {
					continue
				}
				cell := quantity().FindStringSubmatch(text)
				if cell == nil {
					continue
				}
				digits := withoutSpaces.Replace(cell[1])
				switch mark := strings.LastIndexAny(digits, ".,"); {
				case mark < 0:
				case eitherWay().MatchString(digits):
					if ownCells && (digits[mark] == ',' || semicolons) {
						doubt = cmp.Or(doubt, digits)
					}
				default:
					return numberColumn{index, (digits[mark] == ',') != grouped().MatchString(digits)}, nil
				}
			}
		}
		if doubt == "" {
			return numberColumn{index: index}, nil
		}
	}
	return numberColumn{}, fmt.Errorf("%q may have a decimal mark or a thousands separator: write it without the separator, or with a fourth decimal", doubt)
}
