// Package notice holds the codes of rawlat's warnings, notes and errors. Programs,
// this one included, go by the code, so that a sentence is free to change.
package notice

import (
	"errors"
	"fmt"

	"github.com/rawlat/rawlat/rawlat/record"
)

type coded struct {
	error
	code record.Code
}

func (c coded) Unwrap() error { return c.error }

// Errorf is fmt.Errorf for an error with a code.
func Errorf(code record.Code, format string, args ...any) error {
	return coded{fmt.Errorf(format, args...), code}
}

// Of returns the outermost code of an error: Failed if it has none, and "" for nil.
func Of(err error) record.Code {
	if c, ok := errors.AsType[coded](err); ok && c.code != "" {
		return c.code
	} else if err != nil {
		return Failed
	}
	return ""
}
