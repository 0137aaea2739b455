package process

import (
	"context"
	"errors"
	"testing"
)

func TestOnlyAnInterruptionDuringTheWorkEndsTheWait(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := UntilInterrupted(ctx, func() (int, error) {
		cancel()
		<-t.Context().Done()
		return 1, nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("interrupted work gave %v", err)
	}
	if got, err := UntilInterrupted(ctx, func() (int, error) { return 2, nil }); got != 2 || err != nil {
		t.Errorf("work after an interruption gave %d, %v", got, err)
	}
}
