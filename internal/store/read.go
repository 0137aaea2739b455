package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Read opens a result file for read, and names the file in any error.
func Read[T any](path string, read func(*record.Reader) (T, error)) (result T, err error) {
	in, err := os.Open(path)
	if err != nil {
		return result, err
	}
	defer in.Close()
	file, err := record.NewReader(in)
	if err == nil {
		result, err = read(file)
	}
	if err != nil {
		return result, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}

// PublicCommand returns what a result of some kind may show of its command line. The words
// of another program may hold a password, so only its name stays, or that of its set-up.
func PublicCommand(kind record.Kind, words []string) []string {
	if kind == record.KindWatch && len(words) > 0 {
		return []string{filepath.Base(words[0])}
	}
	public := slices.Clone(words)
	for i, word := range words {
		setUp, joined := strings.CutPrefix(word, "--setup=")
		if joined || i > 0 && words[i-1] == "--setup" {
			name, _, _ := strings.Cut(setUp, "=")
			public[i] = strings.TrimSuffix(word, setUp) + name + "=..."
		}
	}
	return public
}

// KindOf returns the kind of a result file, or "" for anything else. It never reads from a pipe.
func KindOf(path string) record.Kind {
	in, err := openPlain(path)
	if err != nil {
		return ""
	}
	defer in.Close()
	file, err := record.NewReader(in)
	if err != nil {
		return ""
	}
	return file.Header.Kind
}

func openPlain(path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("not a plain file")
	}
	return os.Open(path)
}

// Results replaces each folder among paths by the result files in it.
func Results(paths ...string) ([]string, error) {
	var files []string
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		found, err := resultsIn(path)
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	return files, nil
}

func resultsIn(folder string) (files []string, err error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		// Hidden files include the "._" companions that macOS adds to a copy.
		if name := entry.Name(); filepath.Ext(name) == Extension && name[0] != '.' && !entry.IsDir() {
			files = append(files, filepath.Join(folder, name))
		}
	}
	if files != nil {
		return files, nil
	}
	hint := ""
	// An experiment keeps each set-up's runs in a folder of its own.
	if inner, _ := fs.Glob(os.DirFS(folder), "*/*"+Extension); inner != nil {
		hint = ": name one of its folders, such as " + filepath.Join(folder, filepath.Dir(inner[0]))
	}
	return nil, fmt.Errorf("the folder %s holds no %s file%s", folder, Extension, hint)
}

// Successor returns the file of a later run that was to replace a result and has not, or "".
func Successor(path string) string {
	old, err := os.Stat(path)
	if err != nil {
		return ""
	}
	if next, err := os.Stat(path + newSuffix); err == nil && !next.ModTime().Before(old.ModTime()) {
		return path + newSuffix
	}
	return ""
}
