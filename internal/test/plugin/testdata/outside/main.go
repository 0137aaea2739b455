// Outside is another module's program. It adds a layer and a stamper to rawlat,
// each with a point of its own, and writes a run over loopback to standard output.
package main

import (
	"context"
	"log"
	"net"
	"os"
	"time"

	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	layers, stampers := []probe.Layer{sealed{}}, []probe.Stamper{tap{}}
	target := rawlat.Target{Address: listener.Addr().String(), Key: rawlat.NewKey()}
	server := rawlat.Server{Key: target.Key, Layers: layers, Stampers: stampers}
	go func() { log.Fatal(server.Serve(context.Background(), listener)) }()

	plan := rawlat.Plan{Layers: layers, Stampers: stampers, Count: 400, Rounds: 10, Wait: record.Block, Timeout: time.Second}
	var file *record.Writer
	err = rawlat.Run(context.Background(), target, plan, func(entry record.Entry) (err error) {
		if entry.Header == nil {
			return file.Write(entry)
		}
		file, err = record.NewWriter(os.Stdout, *entry.Header)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}
