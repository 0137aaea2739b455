package server

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestResumingNeedsTheKeyAndTheSession(t *testing.T) {
	target := onLoopback(t)
	talk := func(conn *control.Conn, q wire.Request) wire.Response {
		t.Helper()
		must(t, control.Send(conn, q))
		answer, err := control.Receive[wire.Response](conn, wire.MaxResponse)
		must(t, err)
		return answer
	}
	connect := func() *control.Conn {
		conn, err := control.Dial(t.Context(), target.Address, target.Key, time.Second)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	first, hello := connect(), greeting(record.SourceNone)
	hello.Hello.Hold = time.Minute
	session := talk(first, hello).Welcome.Session
	open := wire.Request{Number: 2, Open: &wire.Open{Flow: 1, Layer: record.UDP, MaxSize: 64}}
	opened := talk(first, open)

	_, err := control.Dial(t.Context(), target.Address, control.NewKey(), time.Second)
	wantError(t, err, "another key")
	if talk(connect(), wire.Request{Resume: session + 2}).Error == "" {
		t.Error("another session's id was taken")
	}
	second := connect()
	if answer := talk(second, wire.Request{Resume: session}); answer.Error != "" {
		t.Fatal(answer.Error)
	}
	// A request that comes twice is carried out once, so the flow is not "open already".
	if again := talk(second, open); again.Error != "" || string(again.Address) != string(opened.Address) {
		t.Errorf("the answer was %+v, and is now %+v", opened, again)
	}
	open.Number++
	if talk(second, open).Error == "" {
		t.Error("the session has forgotten its flow")
	}
}
