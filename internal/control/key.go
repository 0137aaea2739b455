package control

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"strings"
)

// Key is the secret that a prober and its servers share.
type Key [32]byte

// NewKey returns a random key.
func NewKey() (key Key) {
	_, _ = rand.Read(key[:]) // never fails
	return key
}

// ParseKey reads a key from 64 hexadecimal digits.
func ParseKey(text string) (Key, error) {
	bytes, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(bytes) != len(Key{}) {
		return Key{}, errors.New("a key is 64 hexadecimal digits, as 'openssl rand -hex 32' prints")
	}
	return Key(bytes), nil
}

// Hex returns what ParseKey reads.
func (k Key) Hex() string { return hex.EncodeToString(k[:]) }
