package record

// Code names a kind of warning, note or error. Its sentence may be reworded in
// any release, but a Code keeps its meaning. docs/codes.md lists rawlat's own.
type Code string

// Codes gives the Code of each sentence in the lists of warnings and notes beside it.
// A sentence from an old file, or from a plugin, may have none.
type Codes map[string]Code

// Add notes a sentence's code and returns the sentence, ready to be appended to its list.
func (c *Codes) Add(code Code, sentence string) string {
	if *c == nil {
		*c = Codes{}
	}
	if code != "" {
		(*c)[sentence] = code
	}
	return sentence
}

// Merge adds the codes of another list.
func (c *Codes) Merge(other Codes) {
	for sentence, code := range other {
		c.Add(code, sentence)
	}
}
