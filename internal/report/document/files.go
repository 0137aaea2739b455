package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/rawlat/rawlat/internal/report/figure"
)

// Files says where a report's page and figures go. Either may be empty. Both
// can be made again from the results, so they replace older ones.
type Files struct {
	Page    string
	Folder  string
	Formats []figure.Format
}

// Check finds out early whether Write can succeed. It leaves at most the folder behind.
func (f Files) Check() error {
	if f.Folder != "" {
		if err := checkFolder(f.Folder); err != nil {
			return fmt.Errorf("cannot write the figures (%w): name another folder with --figures", err)
		}
	}
	if f.Page != "" {
		if err := checkPage(f.Page); err != nil {
			return fmt.Errorf("cannot write the page (%w): name another file with --html", err)
		}
	}
	return nil
}

func checkFolder(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	file, err := os.CreateTemp(folder, ".rawlat")
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}

// checkPage keeps a slip such as "--html a.rawlat b.rawlat" from destroying a measurement.
func checkPage(path string) error {
	extension := strings.ToLower(filepath.Ext(path))
	if extension == ".rawlat" {
		return fmt.Errorf("%s is named like a result file", path)
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if errors.Is(err, fs.ErrExist) {
			return nil // a link to a file that is yet to be made
		} else if err != nil {
			return err
		}
		return errors.Join(file.Close(), os.Remove(path))
	}
	if err != nil || !info.Mode().IsRegular() && !info.IsDir() {
		return err // a pipe or a terminal holds nothing to lose
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 1))
	if extension != ".html" && len(start) > 0 && !bytes.HasPrefix(start, []byte("<")) {
		return fmt.Errorf("%s exists and is not a page", path)
	}
	return err
}

// Write writes the page and the figures, and returns the number of figures.
func (f Files) Write(documents []Document) (figures int, err error) {
	if err := f.Check(); err != nil {
		return 0, err
	}
	if f.Page != "" {
		page, err := HTML(documents...)
		if err == nil {
			err = os.WriteFile(f.Page, page, 0o666)
		}
		if err != nil {
			return 0, err
		}
	}
	if f.Folder == "" {
		return 0, nil
	}
	for i, d := range documents {
		for _, e := range d.entries {
			if drawing, ok := e.Block.(Figure); ok {
				if err := f.writeFigure(figure.Figure(drawing), prefix(documents, i)); err != nil {
					return figures, err
				}
				figures++
			}
		}
	}
	return figures, nil
}

func (f Files) writeFigure(drawing figure.Figure, prefix string) error {
	for _, format := range f.Formats {
		image, err := drawing.Encode(format)
		if err == nil {
			err = os.WriteFile(filepath.Join(f.Folder, prefix+drawing.Name+"."+string(format)), image, 0o666)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
