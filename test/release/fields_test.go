package release

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// This file is also compiled inside the first release, to list that one's fields. So it imports nothing of ours.

// fieldsOf lists every JSON field of some types, with what it holds, as in "record.current.id int".
// A field that holds one of those types is not followed further.
func fieldsOf(roots map[string]reflect.Type) (lines []string) {
	var walk func(path string, t reflect.Type)
	walk = func(path string, t reflect.Type) {
		for name, root := range roots {
			if t == root && path != name {
				lines = append(lines, path+" "+name)
				return
			}
		}
		switch kind := t.Kind(); {
		case kind == reflect.Pointer:
			walk(path, t.Elem())
		case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
			lines = append(lines, path+" string")
		case t == reflect.TypeFor[json.RawMessage]():
			lines = append(lines, path+" json")
		case strings.HasPrefix(t.Name(), "Table["): // a slice of keys and values, which is written as a map
			walk(path+"{}", t.Elem().Field(1).Type)
		case kind == reflect.Slice || kind == reflect.Array:
			walk(path+"[]", t.Elem())
		case kind == reflect.Map:
			walk(path+"{}", t.Elem())
		case kind == reflect.Struct:
			for i := range t.NumField() {
				field := t.Field(i)
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if field.Anonymous && name == "" {
					walk(path+"+", field.Type)
				} else if field.IsExported() && name != "-" {
					walk(strings.TrimRight(path, "+")+"."+cmp.Or(name, field.Name), field.Type)
				}
			}
		default:
			lines = append(lines, path+" "+kind.String())
		}
	}
	for name, t := range roots {
		walk(name, t)
	}
	slices.Sort(lines)
	return lines
}
