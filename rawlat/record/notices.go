package record

import (
	"fmt"
	"maps"
	"slices"
)

// Code names a kind of warning, note or error. Its sentence may be reworded in
// any release, but a Code keeps its meaning. docs/reference/codes.md lists rawlat's own.
type Code string

// Codes gives the Code of each sentence. One from an old file, or from a plugin, may have none.
type Codes map[string]Code

// Add records a sentence's code and returns the sentence. It is for a sentence that is
// neither a warning nor a note, such as the reason for a gap in a mesh.
func (c *Codes) Add(code Code, sentence string) string {
	if code == "" {
		return sentence
	}
	if *c == nil {
		*c = Codes{}
	}
	(*c)[sentence] = code
	return sentence
}

// Notices is what a result has to say besides its figures. Every type that has warnings or
// notes embeds it, so all of them have the same three JSON keys. It holds each sentence once.
type Notices struct {
	Warnings []string `json:"warnings,omitzero"` // what went wrong
	Notes    []string `json:"notes,omitzero"`    // what a reader should know besides
	Codes    Codes    `json:"codes,omitzero"`
}

// NoNotices returns Notices that JSON shows as empty lists, where the zero value is left out.
func NoNotices() Notices { return Notices{Warnings: []string{}, Notes: []string{}, Codes: Codes{}} }

// Warn adds a warning.
func (n *Notices) Warn(code Code, sentence string) {
	if !slices.Contains(n.Warnings, sentence) {
		n.Warnings = append(n.Warnings, n.Codes.Add(code, sentence))
	}
}

// Note adds a note.
func (n *Notices) Note(code Code, sentence string) {
	if !slices.Contains(n.Notes, sentence) {
		n.Notes = append(n.Notes, n.Codes.Add(code, sentence))
	}
}

// Warnf adds a warning in the manner of fmt.Sprintf.
func (n *Notices) Warnf(code Code, format string, args ...any) {
	n.Warn(code, fmt.Sprintf(format, args...))
}

// Notef adds a note in the manner of fmt.Sprintf.
func (n *Notices) Notef(code Code, format string, args ...any) {
	n.Note(code, fmt.Sprintf(format, args...))
}

// Merge adds the warnings and notes of another.
func (n *Notices) Merge(other Notices) {
	// A file may bring thousands, too many to search the list for each.
	merge := func(list, more []string) []string {
		held := make(map[string]bool, len(list))
		for _, sentence := range list {
			held[sentence] = true
		}
		for _, sentence := range more {
			if !held[sentence] {
				held[sentence] = true
				list = append(list, n.Codes.Add(other.Codes[sentence], sentence))
			}
		}
		return list
	}
	n.Warnings, n.Notes = merge(n.Warnings, other.Warnings), merge(n.Notes, other.Notes)
}

// Has reports whether there is a warning or a note with a code.
func (n *Notices) Has(code Code) bool {
	return slices.ContainsFunc(n.Warnings, n.coded(code)) || slices.ContainsFunc(n.Notes, n.coded(code))
}

// Withdraw removes the warnings and notes with a code.
func (n *Notices) Withdraw(code Code) {
	n.Warnings, n.Notes = slices.DeleteFunc(n.Warnings, n.coded(code)), slices.DeleteFunc(n.Notes, n.coded(code))
	maps.DeleteFunc(n.Codes, func(_ string, c Code) bool { return c == code })
}

func (n *Notices) coded(code Code) func(sentence string) bool {
	return func(sentence string) bool { return n.Codes[sentence] == code }
}
