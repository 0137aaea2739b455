package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rawlat/rawlat/internal/control"
)

const (
	pollInterval = 50 * time.Millisecond // at first; it grows, to spare the file server
	longestPoll  = 500 * time.Millisecond
	// The other ranks wait longer than rank 0, which may start late and be slow to post its invitation.
	patience = 3 // deadlines
	// An interrupted rank serves this much longer. If the whole job was interrupted, rank 0
	// then stops first, and does not record the rank as a lost node.
	linger = 2 * time.Second
)

// ErrLeftOut marks a rank that could not join a mesh which goes on without it.
// It should not exit with a failure, for which a launcher may end the whole job.
var ErrLeftOut = errors.New("this rank is left out")

// Join is all that a rank other than 0 does: it calls rank 0, and runs serve until rank 0 hangs up.
func (j Job) Join(ctx context.Context, serve func(context.Context, control.Key) error) error {
	pmi := startBroadcast(j.Self, "")
	defer pmi.end()
	conn, key, err := j.find(ctx, pmi)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	defer conn.Close()
	serving, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, conn)
	}()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(linger, stop) })()
	return serve(serving, key)
}

// find polls PMI and the shared folder for an invitation, until one leads to rank 0.
func (j Job) find(ctx context.Context, pmi *pmiBroadcast) (*control.Conn, control.Key, error) {
	file, fileErr := j.invitationFile()
	ctx, cancel := context.WithTimeout(ctx, patience*j.Deadline)
	defer cancel()
	pmi.await(ctx, j.pmiGrace())
	var failure error
	for pause := pollInterval; ctx.Err() == nil; pause = min(pause+pause/4, longestPoll) {
		text := pmi.await(ctx, 0)
		ours := text != "" || j.Self.Job != "" // the invitation cannot be another job's
		if text == "" && file.folder != "" {
			text, fileErr = file.read()
		}
		if invited, err := parseInvitation(text); err == nil {
			conn, err := j.register(ctx, invited)
			if err == nil || errors.Is(err, ErrLeftOut) {
				return conn, invited.key, err
			}
			failure = fmt.Errorf("cannot reach rank 0 (%w)", err)
			if ours {
				failure = fmt.Errorf("%w: %w", ErrLeftOut, failure)
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	if failure == nil && fileErr == nil {
		failure = fmt.Errorf("no word from rank 0 in %v: did it start, and do all nodes share %s? "+
			"Name a folder that they share with --rendezvous", patience*j.Deadline, file.folder)
	}
	return nil, control.Key{}, errors.Join(failure, fileErr)
}

func (j Job) register(ctx context.Context, invited invitation) (*control.Conn, error) {
	conn, err := invited.call(ctx)
	if err != nil {
		return nil, err
	}
	name, _ := os.Hostname()
	var answer reply
	_ = conn.SetReadDeadline(time.Now().Add(j.Deadline + control.HandshakeLimit))
	if err = control.Send(conn, registration{Rank: j.Self.Rank, Size: j.Self.Size, Name: name, Port: j.Port}); err == nil {
		answer, err = control.Receive[reply](conn, maxMessage)
	}
	if err == nil && answer.Refusal != "" {
		err = fmt.Errorf("%w: %s", ErrLeftOut, answer.Refusal)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, conn.SetReadDeadline(time.Time{})
}
