// Package spawn starts a "rawlat serve" that lives only as long as its parent.
// The child reads its key from standard input, so that no command line shows
// it, announces its port on standard output, and ends when its input does.
package spawn

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/rawlat/rawlat/rawlat"
)

// Flag is the flag of "serve" that makes it such a child.
const Flag = "child"

const announcement = "rawlat serves on port %d"

// Server is a running child.
type Server struct {
	Port  uint16
	cmd   *exec.Cmd
	input io.Closer
}

// Start runs cmd through start, which is (*exec.Cmd).Start or does that in
// another namespace, and returns once the child listens.
func Start(ctx context.Context, cmd *exec.Cmd, start func(*exec.Cmd) error, key rawlat.Key) (*Server, error) {
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	if err := start(cmd); err != nil {
		return nil, err
	}
	s := &Server{cmd: cmd, input: input}
	defer context.AfterFunc(ctx, func() { _, _ = cmd.Process.Kill(), output.Close() })()
	_, _ = fmt.Fprintln(input, key.Hex()) // a child that is gone shows below
	// A remote shell's start-up files may print before the child does.
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if _, err := fmt.Sscanf(lines.Text(), announcement, &s.Port); err == nil {
			return s, nil
		}
	}
	ended := s.wait()
	err = cmp.Or(context.Cause(ctx), ended, errors.New("it ended at once"))
	if said := strings.TrimSpace(stderr.String()); said != "" {
		err = fmt.Errorf("%s (%w)", said, err)
	}
	return nil, err
}

// Stop ends the child. Its work is over, so how it ends does not matter.
func (s *Server) Stop() { _ = s.wait() }

func (s *Server) wait() error {
	_ = s.input.Close()
	defer time.AfterFunc(3*time.Second, func() { _ = s.cmd.Process.Kill() }).Stop()
	return s.cmd.Wait()
}

// Inherit is the child's first step. It returns the key, and a context that ends with the parent.
func Inherit(ctx context.Context, input io.Reader) (context.Context, rawlat.Key, error) {
	lines := bufio.NewReader(input)
	line, _ := lines.ReadSlice('\n')
	key, err := rawlat.ParseKey(string(line))
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, lines)
	}()
	return ctx, key, err
}

// Announce tells the parent that the child listens.
func Announce(output io.Writer, port uint16) error {
	_, err := fmt.Fprintf(output, "\n"+announcement+"\n", port)
	return err
}
