package store

import (
	"bytes"
	"encoding/json"
	"io"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Extension ends the name of a result file.
const Extension = ".rawlat"

// maxMatched bounds how much of a file is read to tell its kind. rawlat's documents are smaller.
const maxMatched = 64 << 20

// Result is the kind of result files, whichever command wrote them.
var Result = Kind{Name: "a result file", Extension: Extension, Matches: func(in io.Reader) bool {
	_, err := record.NewReader(in)
	return err == nil
}}

// Marked returns a kind whose files begin with start, and have each of the marks somewhere.
func Marked(name, start string, marks ...string) Kind {
	return Kind{Name: name, Matches: func(in io.Reader) bool {
		if begins, _ := io.ReadAll(io.LimitReader(in, int64(len(start)))); string(begins) != start {
			return false
		}
		rest, _ := io.ReadAll(io.LimitReader(in, maxMatched))
		for _, mark := range marks {
			if !bytes.Contains(rest, []byte(mark)) {
				return false
			}
		}
		return true
	}}
}

// JSON returns a kind whose files are one JSON object with all of the keys.
func JSON(name string, keys ...string) Kind {
	return Kind{Name: name, Matches: func(in io.Reader) bool {
		var object map[string]json.RawMessage
		decoder := json.NewDecoder(io.LimitReader(in, maxMatched))
		if decoder.Decode(&object) != nil || decoder.More() {
			return false
		}
		for _, key := range keys {
			if object[key] == nil {
				return false
			}
		}
		return true
	}}
}
