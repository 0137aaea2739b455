package document

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"gonum.org/v1/plot/vg"

	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/store"
)

var (
	pageKind     = store.Marked("a page of rawlat's", "<!DOCTYPE html>", "<p>Written by rawlat ")
	captionsKind = store.Marked("the captions of rawlat's figures", figureFloatsStart)
)

// Files says where a report's page and figures go. Either may be empty.
type Files struct {
	Page    string
	Folder  string
	Formats []figure.Format
	Width   vg.Length // at which the figures are to be printed; 0 for figure.Width
	Private bool      // as in store.Target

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
		for _, drawing := range d.figures() {
			count++
			for _, format := range f.Formats {
				path := filepath.Join(f.Folder, prefix(documents, i)+drawing.Name+"."+string(format))
				file, err := f.prepareInFolder(path, figureKind(format))
				if err != nil {
					return 0, err
				}
				images = append(images, image{drawing, format, file})
			}
		}
	}
	if count == 0 {
		return 0, nil
	}
	captions, err := f.prepareInFolder(filepath.Join(f.Folder, "captions.tex"), captionsKind)
	if err != nil {
		return 0, err
	}
	for _, image := range images {
		encoded, err := image.Encode(image.format, cmp.Or(f.Width, figure.Width))
		if err == nil {
			err = image.file.WriteBytes(encoded)
		}
		if err != nil {
			return 0, err
		}
	}
	return count, captions.WriteBytes(figureFloats(documents))
}

func (f *Files) prepareInFolder(path string, kind store.Kind) (*store.Document, error) {
	return store.Prepare(store.Target{Path: path, Flag: "--figures", Kind: kind, Private: f.Private})
}

func figureKind(format figure.Format) store.Kind {
	const largest = 16 << 20
	return store.Kind{Name: "a figure of rawlat's", Matches: func(in io.Reader) bool {
		file, _ := io.ReadAll(io.LimitReader(in, largest))
		return format.IsOwn(string(file))
	}}
}

func (d Document) figures() (all []figure.Figure) {
	for _, e := range d.entries {
		if drawing, ok := e.Block.(Figure); ok {
			all = append(all, figure.Figure(drawing))
		}
	}
	return all
}
