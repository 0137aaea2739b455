package rawlat_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Measure against a server, keep the result file, and summarise it. Here both
// ends are in one program; between two hosts, the far one runs "rawlat serve".
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	target := rawlat.Target{Address: listener.Addr().String(), Key: rawlat.NewKey()}
	go func() { _ = rawlat.Server{Key: target.Key}.Serve(ctx, listener) }()

	udpAndTCP := slices.DeleteFunc(rawlat.SocketLayers(), func(layer probe.Layer) bool {
		return layer.Name() != record.UDP && layer.Name() != record.TCP
	})
	plan := rawlat.Plan{Layers: udpAndTCP, Count: 200, Rounds: 10, Wait: record.Block}

	var file bytes.Buffer
	var writer *record.Writer
	err = rawlat.Run(ctx, target, plan, func(entry record.Entry) (err error) {
		if entry.Header != nil {
			writer, err = record.NewWriter(&file, *entry.Header)
			return err
		}
		return writer.Write(entry)
	})
	if err != nil {
		log.Panic(err)
	}

	reader, err := record.NewReader(&file)
	if err != nil {
		log.Panic(err)
	}
	summary, err := analysis.Summarize(reader)
	if err != nil {
		log.Panic(err)
	}
	for _, series := range summary.Series {
		median := series.Undisturbed().P50
		fmt.Printf("%s: %d exchanges; the median has an interval: %v\n", series.Name, series.Sent, median.Bounded())
	}
	// Output:
	// udp 64: 200 exchanges; the median has an interval: true
	// tcp 64: 200 exchanges; the median has an interval: true
}
