// Package spawn starts a "rawlat serve" that lives only as long as its parent.
// The child reads its key from standard input, so that no command line shows
// it, announces its port on standard output, and ends when its input does.
package spawn

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/process"
)

// Flag is the flag of "serve" that makes it such a child.
const Flag = "child"

const announcement = "rawlat serves on port "

// Server is a running child.
type Server struct {
	Port uint16
	Far  *process.Far
}

// Start runs cmd through start, as process.Start does, and returns once the child listens.
func Start(ctx context.Context, cmd *exec.Cmd, start func(*exec.Cmd) error, key control.Key) (*Server, error) {
	far, err := process.Start("rawlat serve", cmd, start)
	if err != nil {
		return nil, err
	}
	return greet(ctx, far, key)
}

// greet gives a child its key, and learns its port.
func greet(ctx context.Context, far *process.Far, key control.Key) (*Server, error) {
	_, _ = fmt.Fprintln(far.Input, key.Hex()) // a child that is gone shows below
	said, err := far.Await(ctx, announcement)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(said, 10, 16)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the server announced the port %.20q", said), far.Stop())
	}
	return &Server{Port: uint16(port), Far: far}, nil
}

// Stop ends the child. Its work is over, so how it ends does not matter.
func (s *Server) Stop() { _ = s.Far.Stop() }

// Inherit is the child's first step. It returns the key, and a context that ends with the parent.
func Inherit(ctx context.Context, input io.Reader) (context.Context, control.Key, error) {
	lines := bufio.NewReader(input)
	line, _ := lines.ReadSlice('\n')
	key, err := control.ParseKey(string(line))
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, lines)
	}()
	return ctx, key, err
}

// Announce tells the parent that the child listens.
func Announce(output io.Writer, port uint16) error {
	_, err := fmt.Fprintf(output, "\n%s%d\n", announcement, port)
	return err
}
