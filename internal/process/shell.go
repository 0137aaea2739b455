package process

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/sys/privilege"
)

// MayStart refuses a flag in a copy with capabilities, which must not lend them to another program.
func MayStart(flag string) error {
	if privilege.Raised() {
		return fmt.Errorf("a copy of rawlat with capabilities starts no other program: use an ordinary copy for %s",
			flag)
	}
	return nil
}

// Shell runs a user's command line to its end. If the context ends first, the shell gets a second to clean up.
func Shell(ctx context.Context, line string, in io.Reader, out io.Writer) error {
	shell := exec.CommandContext(ctx, "sh", "-c", line)
	shell.Stdin, shell.Stdout, shell.Stderr = in, out, out
	shell.Cancel = func() error { return shell.Process.Signal(syscall.SIGTERM) }
	shell.WaitDelay = time.Second
	return shell.Run()
}
