package etcdv2

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Decode reads a v2 store in the JSON of etcd's snapshots, as a stream.
func Decode(r io.Reader) (*Keyspace, error) { return decode(r, nil) }

func decode(r io.Reader, values *valueFile) (*Keyspace, error) {
	in := bufio.NewReaderSize(r, 256<<10)
	d := decoder{
		Decoder: jsontext.NewDecoder(in, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)),
		k:       &Keyspace{values: values},
	}
	d.object(func(field string) {
		switch field {
		case "Root":
			d.k.root = d.node("", nil)
		case "CurrentIndex":
			d.k.index = d.number()
		default:
			d.skip()
		}
	})
	if d.err == nil && (d.k.root == nil || !d.k.root.isDir()) {
		d.err = errors.New("it has no root")
	}
	if d.err != nil {
		return nil, fmt.Errorf("%w: the snapshot cannot be read: %w", ErrDamaged, d.err)
	}
	for name, n := range New().root.children {
		if old := d.k.root.children[name]; old == nil || !old.isDir() {
			d.k.attach(d.k.root, n)
		}
	}
	return d.k, nil
}

// decoder keeps its first error, after which it reads nothing.
type decoder struct {
	*jsontext.Decoder
	k   *Keyspace
	err error
}

func (d *decoder) token(want jsontext.Kind) (jsontext.Token, bool) {
	if d.err != nil {
		return jsontext.Token{}, false
	}
	token, err := d.ReadToken()
	d.err = err
	if err == nil && token.Kind() != want {
		d.err = fmt.Errorf("found %s where %s belongs", token.Kind(), want)
	}
	return token, d.err == nil
}

func (d *decoder) text() string {
	if token, ok := d.token('"'); ok {
		return token.String()
	}
	return ""
}

func (d *decoder) number() (n uint64) {
	if token, ok := d.token('0'); ok {
		n, d.err = token.Uint()
	}
	return n
}

func (d *decoder) skip() {
	if d.err == nil {
		d.err = d.SkipValue()
	}
}

func (d *decoder) object(field func(name string)) {
	d.token('{')
	for d.err == nil && d.PeekKind() == '"' {
		field(d.text())
	}
	d.token('}')
}

func (d *decoder) node(name string, parent *node) *node {
	n := &node{name: name, parent: parent}
	if parent != nil && (name == "" || strings.Contains(name, "/")) {
		d.err = cmp.Or(d.err, errors.New("a name is empty or holds a slash"))
	}
	d.object(func(field string) {
		switch {
		case field == "CreatedIndex":
			n.created = d.number()
		case field == "ModifiedIndex":
			n.modified = d.number()
		case field == "Value":
			n.value = storeValue(d.k.values, d.text())
		case field == "ExpireTime":
			at, err := time.Parse(time.RFC3339Nano, d.text())
			d.err = cmp.Or(d.err, err)
			if !at.IsZero() {
				d.k.setExpiry(n, instant(at.UnixNano()))
			}
		case field == "Children" && d.PeekKind() == '{':
			n.children = map[string]*node{}
			d.object(func(child string) { n.children[child] = d.node(child, n) })
		default:
			d.skip()
		}
	})
	return n
}

// Encode writes k as every etcd up to 3.5 reads it, always in the same bytes. The history of
// events starts after the present index, so that a watch from before is told to start over.
func (k *Keyspace) Encode(to io.Writer) error {
	w := bufio.NewWriterSize(to, 64<<10)
	fmt.Fprintf(w, `{"CurrentVersion":2,"CurrentIndex":%d,`, k.index)
	fmt.Fprintf(w, `"WatcherHub":{"EventHistory":{"StartIndex":%d,"LastIndex":%d}},"Root":`, k.index+1, k.index)
	k.root.encode(w)
	_ = w.WriteByte('}')
	return w.Flush()
}

func (n *node) encode(w *bufio.Writer) {
	quoted := func(before, text string) {
		b, _ := jsontext.AppendQuote(append(w.AvailableBuffer(), before...), text) // bad UTF-8 is replaced, as etcd does
		_, _ = w.Write(b)
	}
	quoted(`{"Path":`, cmp.Or(n.path(), "/"))
	quoted(`,"Value":`, n.value.String())
	expires := n.expires.time().Format(time.RFC3339Nano)
	fmt.Fprintf(w, `,"CreatedIndex":%d,"ModifiedIndex":%d,"ExpireTime":%q`, n.created, n.modified, expires)
	if n.isDir() {
		_, _ = w.WriteString(`,"Children":{`)
		comma := ""
		for _, name := range slices.Sorted(maps.Keys(n.children)) {
			quoted(comma, name)
			_ = w.WriteByte(':')
			n.children[name].encode(w)
			comma = ","
		}
		_ = w.WriteByte('}')
	}
	_ = w.WriteByte('}')
}
