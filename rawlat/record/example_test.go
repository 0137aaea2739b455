package record_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Read a result file round by round, and work with its raw stamps. For
// percentiles and the breakdown, hand the Reader to analysis.Summarize.
func ExampleReader() {
	data, err := os.ReadFile("testdata/v1-run.rawlat")
	if err != nil {
		log.Fatal(err)
	}
	file, err := record.NewReader(bytes.NewReader(data))
	if err != nil {
		log.Fatal(err)
	}
	var fastest record.Stamp
	for {
		entry, err := file.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		if entry.Round == nil {
			continue
		}
		for _, batch := range entry.Round.Batches {
			sent := batch.Columns.At(record.Prober, record.Request, record.UserSend)
			for i, received := range batch.Columns.At(record.Prober, record.Reply, record.UserRecv) {
				if received != record.Missing && (fastest == 0 || received-sent[i] < fastest) {
					fastest = received - sent[i]
				}
			}
		}
	}
	fmt.Printf("%d series, partial: %v, fastest round trip: %d ns\n", len(file.Header.Series), file.Partial(), fastest)
	// Output:
	// 5 series, partial: false, fastest round trip: 6462 ns
}
