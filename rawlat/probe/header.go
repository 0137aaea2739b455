package probe

import (
	"encoding/binary"

	"github.com/rawlat/rawlat/rawlat/record"
)

// HeaderSize is the length of the header that starts a message: the token, the
// sequence number and the kind, little-endian.
const HeaderSize record.Size = 16

// Token is the random number that marks the messages of one flow.
type Token uint64

// Kind says which half of an exchange a message is. The reflector changes it,
// which proves that the message got there and keeps two reflectors from looping.
type Kind uint32

// The kinds of message.
const (
	KindRequest Kind = 1
	KindReply   Kind = 2
)

// PutHeader writes the header at the start of a message.
//
//go:nosplit
func PutHeader(message []byte, token Token, sequence uint32, kind Kind) {
	binary.LittleEndian.PutUint64(message, uint64(token))
	binary.LittleEndian.PutUint32(message[8:], sequence)
	binary.LittleEndian.PutUint32(message[12:], uint32(kind))
}

// Sequence returns a message's sequence number, if it has the given token and kind.
//
//go:nosplit
func Sequence(message []byte, token Token, kind Kind) (uint32, bool) {
	if len(message) < int(HeaderSize) {
		return 0, false
	}
	ok := Token(binary.LittleEndian.Uint64(message)) == token && Kind(binary.LittleEndian.Uint32(message[12:])) == kind
	return binary.LittleEndian.Uint32(message[8:]), ok
}
