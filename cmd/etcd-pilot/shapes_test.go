package main

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

// jsonOutputs has what each command prints with --json.
var jsonOutputs = []struct {
	commands []string
	shape    reflect.Type
}{
	{[]string{"status", "wait"}, reflect.TypeFor[cluster.Status]()},
	{[]string{"plan"}, reflect.TypeFor[plan.Forecast]()},
	{[]string{"history"}, reflect.TypeFor[[]operator.Entry]()},
	{[]string{"member can-stop"}, reflect.TypeFor[plan.StopVerdict]()},
	{[]string{"backup verify", "backup import", "backup list"}, reflect.TypeFor[cluster.Backup]()},
	{[]string{"backup list --spans"}, reflect.TypeFor[[]cluster.Span]()},
	{[]string{"log"}, reflect.TypeFor[[]undo.Entry]()},
	{[]string{"diff"}, reflect.TypeFor[undo.Difference]()},
	{[]string{"undelete"}, reflect.TypeFor[undo.Report]()},
	{[]string{"usage"}, reflect.TypeFor[undo.Usage]()},
	{[]string{"calico plan"}, reflect.TypeFor[calico.Report]()},
	{[]string{"version"}, reflect.TypeFor[versionInfo]()},
}

// describeJSON writes the reference's section on JSON, and fails for a command that it lacks.
func describeJSON(t *testing.T, b *strings.Builder) {
	b.WriteString("\n## JSON\n\nThis is what each command prints with `--json`. A field with `?` may be absent, and a `time` is RFC 3339. " +
		"`backup list` prints an array of its shape, and an agent's `/status` has that of `status`.\n")
	var described []string
	for _, output := range jsonOutputs {
		fmt.Fprintf(b, "\n### JSON of %s\n\n```\n%s\n```\n", cluster.List(output.commands), shapeOf(output.shape, ""))
		described = append(described, output.commands...)
	}
	for queue := []*cobra.Command{rootCommand()}; len(queue) > 0; queue = append(queue[1:], queue[0].Commands()...) {
		if name := strings.TrimPrefix(queue[0].CommandPath(), "etcd-pilot "); queue[0].Flag("json") != nil && !slices.Contains(described, name) {
			t.Errorf("the JSON of %s is not in jsonOutputs", name)
		}
	}
}

func shapeOf(t reflect.Type, indent string) string {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return "time"
	case kind == reflect.Pointer:
		return shapeOf(t.Elem(), indent)
	case kind == reflect.String, t.Implements(reflect.TypeFor[encoding.TextMarshaler]()), t == reflect.TypeFor[[]byte]():
		return "string"
	case kind == reflect.Bool:
		return "boolean"
	case kind == reflect.Slice:
		return "[" + shapeOf(t.Elem(), indent) + "]"
	case kind == reflect.Map:
		return "{NAME: " + shapeOf(t.Elem(), indent) + "}"
	case kind != reflect.Struct:
		return "number"
	}
	fields := fieldsOf(t, indent+"  ")
	if oneLine := strings.Join(fields, ", "); len(oneLine) < 100 && !strings.Contains(oneLine, "\n") {
		return "{" + oneLine + "}"
	}
	return "{\n  " + indent + strings.Join(fields, ",\n  "+indent) + "\n" + indent + "}"
}

func fieldsOf(t reflect.Type, indent string) (fields []string) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch mayLack := strings.Contains(options, "omit"); {
		case field.Anonymous && name == "":
			fields = append(fields, fieldsOf(field.Type, indent)...)
		case !field.IsExported() || name == "-":
		default:
			orNull := either(field.Type.Kind() == reflect.Pointer && !mayLack, " or null", "")
			fields = append(fields, name+either(mayLack, "?", "")+": "+shapeOf(field.Type, indent)+orNull)
		}
	}
	return fields
}
