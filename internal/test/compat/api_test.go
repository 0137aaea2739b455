package compat

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

const module = "github.com/rawlat/rawlat"

func TestExportedNamesStay(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, r release) {
		then := library(t, r.source(t))
		t.Logf("the release has %d importable packages", len(then.Packages))
		fail(t, "the Go API", apiBreaks(then, library(t, testenv.Module())))
	})
}

// library returns the packages of a source tree that another module can import.
func library(t *testing.T, root string) *apidiff.Module {
	t.Helper()
	// Naming the folders keeps the go command from compiling the program and the rigs too.
	var patterns []string
	rig.Must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if name := entry.Name(); slices.Contains([]string{"cmd", "internal", "testdata", ".git"}, name) {
			return fs.SkipDir
		}
		if _, err := os.Stat(filepath.Join(root, path, "go.mod")); err == nil && path != "." {
			return fs.SkipDir
		}
		if sources, _ := filepath.Glob(filepath.Join(root, path, "*.go")); len(sources) > 0 {
			patterns = append(patterns, "./"+path)
		}
		return nil
	}))
	loaded, err := packages.Load(&packages.Config{
		Mode: packages.NeedName | packages.NeedTypes, Dir: root, Env: buildEnvironment, BuildFlags: buildFlags,
	}, patterns...)
	rig.Must(t, err)
	library := &apidiff.Module{Path: module}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			t.Fatalf("loading %s from %s: %v", p.PkgPath, root, p.Errors)
		}
		if p.Name != "main" && p.Types.Scope().Len() > 0 {
			library.Packages = append(library.Packages, p.Types)
		}
	}
	if len(library.Packages) == 0 {
		t.Fatalf("no package was found in %s", root)
	}
	return library
}

// apiBreaks returns apidiff's incompatible changes, and the JSON keys that exported structs have lost.
// apidiff ignores tags, and through them come the keys that no recorded file has, such as RDMA's.
func apiBreaks(then, now *apidiff.Module) (broken []string) {
	for _, change := range apidiff.ModuleChanges(then, now).Changes {
		if !change.Compatible {
			broken = append(broken, change.Message)
		}
	}
	keys := jsonKeys(now)
	for field, was := range jsonKeys(then) {
		if is := keys[field]; is != was {
			broken = append(broken, fmt.Sprintf("%s: its JSON key is %q, was %q", field, is, was))
		}
	}
	slices.Sort(broken)
	return broken
}

// jsonKeys returns the key of each field that has one in its tag, in the exported structs.
func jsonKeys(library *apidiff.Module) map[string]string {
	keys := map[string]string{}
	for _, p := range library.Packages {
		for _, name := range p.Scope().Names() {
			fields, isStruct := p.Scope().Lookup(name).Type().Underlying().(*types.Struct)
			for i := 0; isStruct && token.IsExported(name) && i < fields.NumFields(); i++ {
				key, _, _ := strings.Cut(reflect.StructTag(fields.Tag(i)).Get("json"), ",")
				if key != "" && key != "-" {
					keys[p.Path()+"."+name+"."+fields.Field(i).Name()] = key
				}
			}
		}
	}
	return keys
}

func TestTheAPICheckerFindsEachBreak(t *testing.T) {
	const source = "package record\n" +
		"type Batch struct { Sent int `json:\"sent\"` }\n" +
		"type Layer interface { Name() string }\n" +
		"func Open(path string) {}\n"
	compile := func(source string) *apidiff.Module {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "record.go", source, 0)
		rig.Must(t, err)
		p, err := new(types.Config).Check(module+"/record", files, []*ast.File{file}, nil)
		rig.Must(t, err)
		return &apidiff.Module{Path: module, Packages: []*types.Package{p}}
	}
	tryEdits(t, source, func(then, now string) []string { return apiBreaks(compile(then), compile(now)) }, []edit{
		{"func Open", "func open", "Open: removed"},
		{"path string", "path []byte", "Open: changed"},
		{"Sent int", "Sent int32", "Batch.Sent: changed"},
		{"Name() string", "Name() string; Bytes() int", "Layer.Bytes: added"},
		{`"sent"`, `"count"`, `Batch.Sent: its JSON key is "count"`},
		{"`json:\"sent\"`", "", `Batch.Sent: its JSON key is ""`},
		{"Sent int", "Lost int; Sent int", ""},
		{"func Open", "func Close() {}; func Open", ""},
	})
}
