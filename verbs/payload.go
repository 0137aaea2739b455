package verbs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"

	"github.com/rawlat/rawlat/rawlat/probe"
)

// payloadOf returns what the messages of a batch carry. Both ends can make it,
// and it differs from batch to batch, so stale memory cannot pass for it.
func payloadOf(token probe.Token, b *probe.Batch) []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], uint64(token))
	binary.LittleEndian.PutUint32(seed[8:], b.First)
	payload := make([]byte, b.Size)
	_, _ = rand.NewChaCha8(seed).Read(payload) // it never fails
	return payload
}

var errPayload = errors.New("a reply's payload differs from what was sent, so the timings cannot be trusted: " +
	"look for a faulty link, adapter or memory")

// verifyEcho compares the last reply of a batch, if one came, with the payload that follows the header.
func verifyEcho(reply, payload []byte) error {
	if reply != nil && !bytes.Equal(reply[probe.HeaderSize:], payload[probe.HeaderSize:]) {
		return errPayload
	}
	return nil
}

// exchangeOf returns the exchange that a message belongs to, or none for a stray.
func exchangeOf(message []byte, b *probe.Batch, token probe.Token, kind probe.Kind) int {
	sequence, ok := probe.Sequence(message, token, kind)
	if i := int(sequence - b.First); ok && i < b.Count && len(message) == int(b.Size) {
		return i
	}
	return none
}
