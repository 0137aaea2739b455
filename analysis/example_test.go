package analysis_test

import (
	"bytes"
	"fmt"
	"log"
	"os"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Read a result file, and say how much of each layer's round trip is the kernel's.
func ExampleSummarize() {
	data, err := os.ReadFile("../rawlat/record/testdata/v1-run.rawlat")
	if err != nil {
		log.Fatal(err)
	}
	file, err := record.NewReader(bytes.NewReader(data))
	if err != nil {
		log.Fatal(err)
	}
	summary, err := analysis.Summarize(file)
	if err != nil {
		log.Fatal(err)
	}
	for _, series := range summary.Series {
		if typical := series.Typical; typical != nil {
			fmt.Printf("%s: %.1f us, %.1f of them in the stack\n", series.Name, typical.RTT/1e3, typical.In(analysis.Stack)/1e3)
		}
	}
	// Output:
	// eth 64: 8.8 us, 3.0 of them in the stack
	// udp 64: 12.6 us, 4.9 of them in the stack
	// tcp 64: 15.4 us, 7.6 of them in the stack
	// handshake: 26.8 us, 11.3 of them in the stack
	// roce-emu 64: 14.7 us, 6.0 of them in the stack
}
