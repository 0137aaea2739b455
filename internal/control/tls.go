// Package control is the channel between a prober and the hosts that help it:
// JSON messages over TLS 1.3, where both ends prove one shared key.
package control

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"net"
	"time"
)

// ErrWrongKey means that the other end speaks this protocol but holds another key.
var ErrWrongKey = errors.New("the two ends hold different keys")

// Identity is what a shared key lets its holder prove and check. crypto/tls has
// no pre-shared keys, so both ends derive the same two Ed25519 keys from it,
// one for each side, and accept nothing else in a certificate.
type Identity struct{ client, server *tls.Config }

// NewIdentity derives the certificates of both sides.
func NewIdentity(key Key) (*Identity, error) {
	client, err := certificate(key, "client")
	if err != nil {
		return nil, err
	}
	server, err := certificate(key, "server")
	if err != nil {
		return nil, err
	}
	return &Identity{client: config(client, server), server: config(server, client)}, nil
}

func certificate(key Key, side string) (tls.Certificate, error) {
	seed, err := hkdf.Key(sha256.New, key[:], nil, "rawlat control "+side, ed25519.SeedSize)
	if err != nil {
		return tls.Certificate{}, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(nil, template, template, private.Public(), private)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
}

func config(own, other tls.Certificate) *tls.Config {
	expected := other.PrivateKey.(ed25519.PrivateKey).Public().(ed25519.PublicKey)
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{own},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // there is no authority: VerifyConnection is the whole check
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !expected.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrWrongKey
			}
			return nil
		},
	}
}

// HandshakeLimit is how long a connection may take to prove the key.
const HandshakeLimit = 5 * time.Second

// Client proves the key on a connection that this side made.
func (id *Identity) Client(ctx context.Context, raw net.Conn) (*Conn, error) {
	return handshake(ctx, tls.Client(raw, id.client))
}

// Server proves the key on a connection that this side accepted.
func (id *Identity) Server(ctx context.Context, raw net.Conn) (*Conn, error) {
	return handshake(ctx, tls.Server(raw, id.server))
}

func handshake(ctx context.Context, secured *tls.Conn) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, HandshakeLimit)
	defer cancel()
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = secured.NetConn().Close()
		return nil, err
	}
	if tcp, ok := secured.NetConn().(*net.TCPConn); ok {
		// A host that crashes or is cut off sends no FIN, so only keep-alives notice.
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{
			Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 4,
		})
	}
	return &Conn{Conn: secured}, nil
}
