package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// status is an exit status. Returned as an error, it ends the program with no message.
type status int

const (
	statusDone     status = 0
	statusFailed   status = 1
	statusUsage    status = 2
	statusAgainst  status = 3 // impossible, refuted, unexpected path
	statusDoubtful status = 4 // doubtful, inconclusive
)

func (s status) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a command line that makes no sense. It ends the program with statusUsage.
type usageError struct{ error }

// orSay replaces cobra's complaint about the number of arguments with one that says what they are.
func orSay(count cobra.PositionalArgs, advice string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if count(cmd, args) != nil {
			return errors.New(advice)
		}
		return nil
	}
}
