package session

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestResumingNeedsTheKeyAndTheSession(t *testing.T) {
	target := onLoopback(t)
	talk := func(conn *control.Conn, q request) response {
		t.Helper()
		must(t, control.Send(conn, q))
		answer, err := control.Receive[response](conn, maxResponse)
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
	open := request{Number: 2, Open: &openRequest{Flow: 1, Layer: record.UDP, MaxSize: 64}}
	opened := talk(first, open)

	_, err := control.Dial(t.Context(), target.Address, control.NewKey(), time.Second)
	wantError(t, err, "another key")
	if talk(connect(), request{Resume: session + 2}).Error == "" {
		t.Error("another session's id was taken")
	}
	second := connect()
	if answer := talk(second, request{Resume: session}); answer.Error != "" {
		t.Fatal(answer.Error)
	}
	// A request that comes twice is carried out once, so the flow is not "open already".
	if again := talk(second, open); again.Error != "" || string(again.Address) != string(opened.Address) {
		t.Errorf("the answer was %+v, and is now %+v", opened, again)
	}
	if open.Number++; talk(second, open).Error == "" {
		t.Error("the session has forgotten its flow")
	}
}
