package main

import (
	"io"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/mesh/meshreport"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { reporters[record.KindMesh] = reportMesh }

func reportMesh(file *record.Reader) (report, error) {
	m, err := fabric.Read(file)
	if err != nil {
		return report{}, err
	}
	return report{
		document: m, warnings: m.Warnings,
		text: func(out io.Writer, detail bool) error { return meshreport.Text(out, m, detail) },
		page: func() document.Document { return meshreport.Page(m) },
	}, nil
}
