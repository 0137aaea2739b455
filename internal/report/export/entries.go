package export

import (
	"io"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Trace is CSV for the run that a trace makes, and has a column for the transfer too. It calls run twice.
func Trace(out io.Writer, run func(handle func(record.Entry) error) error) (warnings []string, err error) {
	var file record.Reader // as far as warningsOf looks
	eachBatch := func(visit visitor) error {
		return run(func(entry record.Entry) error {
			if entry.Header != nil {
				file.Header = *entry.Header
			}
			file.Trailer = entry.Trailer
			for i := 0; entry.Round != nil && i < len(entry.Round.Batches); i++ {
				batch, all := &entry.Round.Batches[i], file.Header.Series
				series := &all[slices.IndexFunc(all, func(s record.Series) bool { return s.ID == batch.Series })]
				if err := visit(&file.Header, series, entry.Round, batch); err != nil {
					return err
				}
			}
			return nil
		})
	}
	t := newTable(out, append(slices.Clone(components), analysis.Transfer))
	if err := eachBatch(t.learn); err != nil {
		return nil, err
	}
	t.writeHead()
	if err := eachBatch(t.writeBatch); err != nil {
		return nil, err
	}
	return warningsOf(&file), t.Flush()
}
