package testenv

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// A check that skips unseen, or a benchmark that only prints, can never fail. So the source is searched for both.
func TestEveryCheckCanFail(t *testing.T) {
	for _, fault := range toothless(t, os.DirFS(Module())) {
		t.Error(fault)
	}
}

func TestToothlessChecksAreFound(t *testing.T) {
	for source, want := range map[string]string{
		`func TestA(t *testing.T) { t.Skip("why") }`:                     "testenv.Skip",
		`func TestA(t *testing.T) { p.t.Skipf("why") }`:                  "testenv.Skip",
		`func TestA(t *testing.T) { stop := t.SkipNow; stop() }`:         "testenv.Skip",
		`func TestA(t *testing.T) { testenv.Skip(t, "why") }`:            "",
		`func property(t *rapid.T) { t.Skip("draws another") }`:          "",
		`func helper(b *testing.B) { b.ReportMetric(1, "x") }`:           "target.Show",
		`func BenchmarkTargetA(b *testing.B) { target.Show(b, "") }`:     "holds no figure",
		`func BenchmarkFigureA(b *testing.B) { target.Show(b, "") }`:     "",
		`func BenchmarkTargetA(b *testing.B) { f(b) }; func f() { f() }`: "holds no figure",

		`func BenchmarkTargetA(b *testing.B) { x.f(b) }; func (x) f() { target.AtMost() }`: "",
	} {
		files := fstest.MapFS{"a/a_test.go": {Data: []byte("package a; " + source)}}
		said := strings.Join(toothless(t, files), "\n")
		if !strings.Contains(said, want) || want == "" && said != "" {
			t.Errorf("%s\ngives %q, want %q", source, said, want)
		}
	}
}

// toothless lists the skips that strict mode does not see, and the benchmarks that cannot miss a target.
func toothless(t *testing.T, tree fs.FS) (faults []string) {
	positions, packages := token.NewFileSet(), map[string][]*ast.File{}
	err := fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		isTestCode := strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, "internal/test/")
		if err != nil || path.Ext(name) != ".go" || !isTestCode || strings.Contains(name, "/testdata/") {
			return err
		}
		source, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(positions, name, source, parser.SkipObjectResolution)
		packages[path.Dir(name)] = append(packages[path.Dir(name)], file)
		return err
	})
	if err != nil || len(packages) == 0 {
		t.Fatalf("reading the tests of %d packages: %v", len(packages), err)
	}
	complain := func(at ast.Node, text string) {
		faults = append(faults, fmt.Sprintf("%v: %s", positions.Position(at.Pos()), text))
	}
	for dir, files := range packages {
		if dir == "internal/test/testenv" || dir == "internal/test/target" {
			continue
		}
		functions := map[string][]*ast.FuncDecl{}
		for _, file := range files {
			findBareCalls(file, complain)
			for _, declaration := range file.Decls {
				if f, isFunction := declaration.(*ast.FuncDecl); isFunction {
					functions[f.Name.Name] = append(functions[f.Name.Name], f)
				}
			}
		}
		for name, declared := range functions {
			if strings.HasPrefix(name, "BenchmarkTarget") && !holdsATarget(name, functions, map[string]bool{}) {
				complain(declared[0], name+" holds no figure to a target; one without any is a BenchmarkFigure")
			}
		}
	}
	return faults
}

func findBareCalls(file *ast.File, complain func(ast.Node, string)) {
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			return !isProperty(node.Type)
		case *ast.FuncLit:
			return !isProperty(node.Type)
		case *ast.SelectorExpr:
			isSkip := slices.Contains([]string{"Skip", "Skipf", "SkipNow"}, node.Sel.Name)
			if isSkip && !isIn(node, "testenv") && !isIn(node, "record") { // record.Skip is a type
				complain(node, "strict mode does not see this skip: use testenv.Skip or testenv.Slow")
			}
			if node.Sel.Name == "ReportMetric" {
				complain(node, "hold the figure to its target with package target, or use target.Show")
			}
		}
		return true
	})
}

// isProperty reports whether a function takes a *rapid.T, whose Skip only draws another case.
func isProperty(f *ast.FuncType) bool {
	if f.Params.NumFields() != 1 {
		return false
	}
	pointer, isPointer := f.Params.List[0].Type.(*ast.StarExpr)
	if !isPointer {
		return false
	}
	name, isQualified := pointer.X.(*ast.SelectorExpr)
	return isQualified && isIn(name, "rapid")
}

func isIn(name *ast.SelectorExpr, pkg string) bool {
	qualifier, isName := name.X.(*ast.Ident)
	return isName && qualifier.Name == pkg
}

// holdsATarget reports whether a function, or one of its package that it names, judges a figure.
func holdsATarget(name string, functions map[string][]*ast.FuncDecl, seen map[string]bool) bool {
	if seen[name] {
		return false
	}
	seen[name] = true
	judges := []string{"AtMost", "AtLeast", "Between", "Near", "Flat"}
	for _, f := range functions[name] {
		for node := range ast.Preorder(f) {
			switch node := node.(type) {
			case *ast.SelectorExpr:
				if isIn(node, "target") && slices.Contains(judges, node.Sel.Name) {
					return true
				}
			case *ast.Ident:
				if holdsATarget(node.Name, functions, seen) {
					return true
				}
			}
		}
	}
	return false
}
