package plan

import (
	"errors"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// The tests in this file read the source, so that a constant cannot be added without its entry.

// source is a package that has been type-checked without the standard library, which none of these tests looks at.
type source struct {
	positions *token.FileSet
	files     []*ast.File
	info      *types.Info
	pkg       *types.Package
}

// Import lets a package that is being read import s, and nothing else.
func (s source) Import(path string) (*types.Package, error) {
	if s.pkg == nil || !strings.HasSuffix(path, "/"+s.pkg.Name()) {
		return nil, errors.ErrUnsupported
	}
	return s.pkg, nil
}

func readSource(t *testing.T, name string, imported source) source {
	s := source{positions: token.NewFileSet(), info: &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}}
	paths, _ := filepath.Glob(filepath.Join("..", name, "*.go"))
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(s.positions, path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		s.files = append(s.files, file)
	}
	config := types.Config{Importer: imported, Error: func(error) {}}
	s.pkg, _ = config.Check(name, s.positions, s.files, s.info)
	return s
}

// constants returns the values of package cluster's constants of a type.
func constants[T ~string](t *testing.T, typeName string) (values []T) {
	scope := readSource(t, "cluster", source{}).pkg.Scope()
	for _, name := range scope.Names() {
		if c, ok := scope.Lookup(name).(*types.Const); ok && c.Type().String() == "cluster."+typeName {
			values = append(values, T(constant.StringVal(c.Val())))
		}
	}
	slices.Sort(values)
	if len(values) == 0 || len(slices.Compact(slices.Clone(values))) < len(values) {
		t.Fatalf("the constants of %s must be there, and differ: %q", typeName, values)
	}
	return values
}

func TestEveryCodeHasItsHeadingInTheRunbook(t *testing.T) {
	runbook, err := os.ReadFile("../../../docs/runbook.md")
	if err != nil {
		t.Fatal(err)
	}
	codes := constants[cluster.Code](t, "Code")
	headings := map[cluster.Code]int{}
	for _, section := range regexp.MustCompile(`(?m)^### (.*)\n+(.*)`).FindAllStringSubmatch(string(runbook), -1) {
		code, firstLine := cluster.Code(section[1]), section[2]
		headings[code]++
		switch {
		case !slices.Contains(codes, code):
			t.Errorf("the heading %q is no code", code)
		case strings.HasPrefix(firstLine, "#"):
			t.Errorf("nothing is said about %s", code)
		case strings.HasPrefix(firstLine, "**Critical.**") != (code.Severity() == cluster.Critical):
			t.Errorf("the severity of %s is %s, and the runbook says otherwise", code, code.Severity())
		}
	}
	for _, code := range codes {
		if headings[code] != 1 {
			t.Errorf("docs/runbook.md has %d headings \"### %s\"", headings[code], code)
		}
	}
}

// The compiler makes say and NewProblem take a code. This test sees to it that nothing goes round them, and that no
// string stands in for a constant.
func TestNoStepOrWarningIsMadeWithoutACode(t *testing.T) {
	s := readSource(t, "plan", readSource(t, "cluster", source{}))
	var stepLiterals []token.Position
	for expr, typed := range s.info.Types {
		_, composite := expr.(*ast.CompositeLit)
		_, literal := expr.(*ast.BasicLit)
		switch name, at := typed.Type.String(), s.positions.Position(expr.Pos()); {
		case composite && name == "plan.Step":
			stepLiterals = append(stepLiterals, at)
		case composite && name == "cluster.Problem":
			t.Errorf("%s: use cluster.NewProblem", at)
		case literal && name == "cluster.Code":
			t.Errorf("%s: use a constant of package cluster", at)
		}
	}
	if len(stepLiterals) != 1 {
		t.Errorf("only say may make a Step, and these do: %v", stepLiterals)
	}
}

func TestEveryKindOfOperationHasItsEntry(t *testing.T) {
	names := constants[cluster.OperationKind](t, "OperationKind")
	if len(names) != len(kinds) {
		t.Errorf("%d kinds have %d entries", len(names), len(kinds))
	}
	for _, name := range names {
		switch k := kindOf(name); {
		case k == &unknownKind:
			t.Errorf("%s has no entry", name)
		case k.when == nil && k.route == nil && k.propose == nil:
			t.Errorf("nothing begins %s", name)
		case k.data == 0:
			t.Errorf("%s does not say what it does to the data", name)
		case (k.propose != nil) != (string(k.request) == string(name)):
			t.Errorf("%s needs both propose and a request of its own name, or neither", name)
		case (k.data == goesBack || k.data == deletesKeys || k.data == putsKeysBack) && (k.when != nil || k.route != nil):
			t.Errorf("%s gives up data, and can begin unasked", name)
		}
	}
}

func TestEveryStageHasItsEntry(t *testing.T) {
	names := constants[cluster.StageKind](t, "StageKind")
	if got := sortedKeys(stageTable); !slices.Equal(got, names) {
		t.Fatalf("the table has %q, and the stages are %q", got, names)
	}
	for _, name := range names {
		text := describe(cluster.Operation{}, cluster.Stage{Kind: name})
		if stageTable[name].run == nil || text == "" || strings.Contains(text, "%!") {
			t.Errorf("%s lacks its rule or its sentence: %q", name, text)
		}
	}
}

func TestEveryRequestIsUnderstood(t *testing.T) {
	for _, name := range constants[cluster.RequestKind](t, "RequestKind") {
		v := steady("3.5.36")
		listMembers(v)
		request := cluster.Request{ID: "one", Kind: name, At: v.Now, Member: "b"}
		withNewCAs(v)
		result, text := newPlanner(v).accept(v.Local.Record, request)
		if request.NotUnderstood() != "" || request.Answerable() && result == cluster.Failed {
			t.Errorf("%s is refused: %s", name, text)
		}
	}
}
