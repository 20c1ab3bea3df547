package agent_test

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const module = "github.com/etcd-pilot/etcd-pilot"

// Another module cannot import an internal package, so it can name a type from one only through an alias.
func TestEveryTypeInThePublicAPICanBeNamedFromOutside(t *testing.T) {
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}",
		module+"/pkg/...").Output()
	testenv.Must(t, err)
	files := map[string]string{}
	for line := range strings.Lines(string(listed)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	if len(files) != 4 {
		t.Fatalf("the public packages are %v; want four", files)
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	check := apiCheck{T: t, aliased: map[types.Type]bool{}, visited: map[*types.Named]bool{}}
	var exported []types.Object
	for path := range files {
		p, err := compiled.Import(path)
		testenv.Must(t, err)
		for _, name := range p.Scope().Names() {
			if o := p.Scope().Lookup(name); o.Exported() {
				exported = append(exported, o)
			}
		}
	}
	for _, o := range exported {
		if name, ok := o.(*types.TypeName); ok && name.IsAlias() {
			check.aliased[types.Unalias(name.Type())] = true
		}
	}
	for _, o := range exported {
		check.visit(o.Pkg().Name()+"."+o.Name(), o.Type())
	}
}

type apiCheck struct {
	*testing.T
	aliased map[types.Type]bool
	visited map[*types.Named]bool
}

// visit follows parameters, results, exported fields, and the methods of interfaces and of the public packages' own types.
func (c apiCheck) visit(where string, typ types.Type) {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		c.visitNamed(where, typ)
	case *types.Map:
		c.visit(where, typ.Key())
		c.visit(where, typ.Elem())
	case interface{ Elem() types.Type }: // a pointer, slice, array or channel
		c.visit(where, typ.Elem())
	case *types.Signature:
		for _, list := range []*types.Tuple{typ.Params(), typ.Results()} {
			for v := range list.Variables() {
				c.visit(where, v.Type())
			}
		}
	case *types.Struct:
		for field := range typ.Fields() {
			if field.Exported() || field.Embedded() {
				c.visit(where+"."+field.Name(), field.Type())
			}
		}
	case *types.Interface:
		for method := range typ.Methods() {
			c.visit(where+"."+method.Name(), method.Type())
		}
	}
}

func (c apiCheck) visitNamed(where string, typ *types.Named) {
	for argument := range typ.TypeArgs().Types() {
		c.visit(where, argument)
	}
	name := typ.Obj()
	if name.Pkg() == nil || !strings.HasPrefix(name.Pkg().Path(), module) || c.visited[typ] {
		return
	}
	c.visited[typ] = true
	public := strings.HasPrefix(name.Pkg().Path(), module+"/pkg/")
	if !c.aliased[typ] && (!public || !name.Exported()) {
		c.Errorf("%s needs %s, which another module cannot name: give it an alias", where, typ)
	}
	c.visit(where, typ.Underlying())
	for method := range typ.Methods() {
		if public && method.Exported() {
			c.visit(where+"."+method.Name(), method.Type())
		}
	}
}
