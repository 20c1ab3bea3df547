package release

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// No sample has every field and every value, so the tests in this file go by the first release's source code.

// The files in testdata that list the first release's JSON fields, and the values of its enumerations.
const fieldsFile, valuesFile = "fields.txt", "values.txt"

func todaysFields() []string {
	return fieldsOf(map[string]reflect.Type{
		"record": reflect.TypeFor[cluster.Record](), "request": reflect.TypeFor[cluster.Request](),
		"status": reflect.TypeFor[cluster.Status](), "published": reflect.TypeFor[cluster.Published](),
		"report": reflect.TypeFor[cluster.Report](), "local": reflect.TypeFor[cluster.Local](),
		"backup": reflect.TypeFor[cluster.Backup](), "span": reflect.TypeFor[cluster.Span](),
		"calico-plan": reflect.TypeFor[control.CalicoPlan](),
	})
}

func releasedLines(t *testing.T, name string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(string(sample(t, name))), "\n")
}

// valuesIn lists the string constants of named types in a package's source, as in `Phase "ready"`.
func valuesIn(t *testing.T, dir string) (lines []string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		must(t, err)
		for node := range ast.Preorder(file) {
			spec, _ := node.(*ast.ValueSpec)
			if spec == nil || len(spec.Values) != 1 {
				continue
			}
			kind, _ := spec.Type.(*ast.Ident)
			if value, _ := spec.Values[0].(*ast.BasicLit); kind != nil && value != nil && value.Kind == token.STRING {
				lines = append(lines, kind.Name+" "+value.Value)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func todaysValues(t *testing.T) []string {
	t.Helper()
	return valuesIn(t, filepath.Join(testenv.Root(), "internal", "core", "cluster"))
}

func TestNoFieldIsLostOrRenamed(t *testing.T) {
	fields := todaysFields()
	for _, line := range releasedLines(t, fieldsFile) {
		if !slices.Contains(fields, line) {
			t.Errorf("the first release has the field %q, and today's code has not", line)
		}
	}
}

func TestNoValueIsLostOrRenamed(t *testing.T) {
	// Types may be renamed, since their names are not stored. Some type must have all the values of each.
	byType := func(lines []string) map[string][]string {
		types := map[string][]string{}
		for _, line := range lines {
			kind, value, _ := strings.Cut(line, " ")
			types[kind] = append(types[kind], value)
		}
		return types
	}
	now := byType(todaysValues(t))
	for kind, values := range byType(releasedLines(t, valuesFile)) {
		kept := false
		for _, candidates := range now {
			kept = kept || !slices.ContainsFunc(values, func(value string) bool { return !slices.Contains(candidates, value) })
		}
		if !kept {
			t.Errorf("the first release's %s has the values %v, and no type of today's has them all", kind, values)
		}
	}
}

// A released leader drops the fields of a request that it does not know, and carries out the rest.
func TestARequestHasNoFieldThatTheReleaseWouldDrop(t *testing.T) {
	known := append(releasedLines(t, fieldsFile), "request.unread string") // only a leader sets this, when it refuses
	known = append(known,                                                  // these come only with the requests for an undelete and its plan
		"request.undelete.namespace string", "request.undelete.prefix string",
		"request.undelete.toTime string", "request.undelete.overwrite bool")
	known = append(known, "request.member string", "request.version string") // only with those about a member, and for a rehearsal
	known = append(known,                                                    // and these only with those that change whom the members trust
		"request.trust.unusedFor int64", "request.trust.force bool", "request.trust.abort bool")
	for _, line := range todaysFields() {
		if strings.HasPrefix(line, "request.") && !slices.Contains(known, line) {
			t.Errorf("a released leader would ignore %q: send it only with a new kind of request, and then list it here", line)
		}
	}
}

// A released leader refuses a request of an unknown kind, but one that it finds pending in the record it runs as a restore.
func TestNoNewKindOfRequestIsLeftPending(t *testing.T) {
	ready, err := control.Decode[cluster.Published](sample(t, readyStatus))
	must(t, err)
	known, tried := releasedLines(t, valuesFile), 0
	for _, line := range todaysValues(t) {
		quoted, isRequest := strings.CutPrefix(line, "RequestKind ")
		if !isRequest || slices.Contains(known, line) {
			continue
		}
		kind, err := strconv.Unquote(quoted)
		must(t, err)
		view := *ready.View
		view.Desired.Request = cluster.Request{Format: cluster.Format, ID: "new", Kind: cluster.RequestKind(kind), At: view.Now.Add(-time.Second)}
		if !view.Desired.Request.Answerable() { // it never enters the record
			continue
		}
		record := plan.Next(&view).Swap
		if record == nil {
			t.Fatalf("the request to %s was not taken", kind)
		}
		if _, taken := record.Answers.To("new"); !taken || record.Pending != nil {
			t.Errorf("the request to %s gave the answers %+v, and left %+v pending", kind, record.Answers, record.Pending)
		}
		tried++
	}
	if tried == 0 {
		t.Fatal("no new kind of request was found")
	}
}
