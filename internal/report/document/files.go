package document

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/store"
)

var pageKind = store.Marked("a page of rawlat's", "<!DOCTYPE html>", "<p>Written by rawlat ")

// Files says where a report's page and figures go. Either may be empty.
type Files struct {
	Page    string
	Folder  string
	Formats []figure.Format
	Private bool // as in store.Target

	page *store.Document
}

// Prepare finds out, before any work, whether the files can be written. It leaves at most the folder behind.
func (f *Files) Prepare() (err error) {
	if f.Folder != "" {
		err = store.MakeFolder(f.Folder, "--figures")
	}
	if f.Page != "" && err == nil {
		f.page, err = store.Prepare(store.Target{Path: f.Page, Flag: "--html", Kind: pageKind})
	}
	return err
}

// Write writes what has been prepared, and says in a few words for each what it has written.
func (f *Files) Write(documents []Document) (written []string, err error) {
	if f.page != nil {
		var page []byte
		if page, err = HTML(documents...); err == nil {
			f.page.Private = f.Private
			err = f.page.WriteBytes(page)
		}
		if err == nil {
			written = append(written, f.Page)
		}
	}
	if f.Folder != "" {
		count, unwritten := f.writeFigures(documents)
		if unwritten != nil {
			return written, errors.Join(err, unwritten)
		}
		written = append(written, fmt.Sprintf("the figures (%d) to %s", count, f.Folder))
	}
	return written, err
}

// writeFigures writes none if the name of any is taken, so that the folder does not mix two reports.
func (f *Files) writeFigures(documents []Document) (count int, err error) {
	if err := store.MakeFolder(f.Folder, "--figures"); err != nil { // it may have been removed since
		return 0, err
	}
	type image struct {
		figure.Figure
		format figure.Format
		file   *store.Document
	}
	var images []image
	for i, d := range documents {
		for _, e := range d.entries {
			drawing, ok := e.Block.(Figure)
			if !ok {
				continue
			}
			count++
			for _, format := range f.Formats {
				path := filepath.Join(f.Folder, prefix(documents, i)+drawing.Name+"."+string(format))
				kind := store.Marked("a figure of rawlat's", format.Start(), format.Marks()...)
				file, err := store.Prepare(store.Target{Path: path, Flag: "--figures", Kind: kind, Private: f.Private})
				if err != nil {
					return 0, err
				}
				images = append(images, image{figure.Figure(drawing), format, file})
			}
		}
	}
	for _, image := range images {
		encoded, err := image.Encode(image.format)
		if err == nil {
			err = image.file.WriteBytes(encoded)
		}
		if err != nil {
			return 0, err
		}
	}
	return count, nil
}
