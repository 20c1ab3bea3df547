package kube

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

const backendFlag = "storage-backend"

var apiserverNames = []string{"kube-apiserver", "apiserver"}

// patch returns a manifest with its backend set, and every other byte as it was.
//
// YAML has too many ways to write a string for an edit to be derived from the parsed value. So patch tries each place
// where the text could be changed, and takes the first edit after which only that flag parses differently.
func patch(raw []byte, to cluster.Backend) (patched []byte, edit cluster.Edit, err error) {
	p, err := parsePod(raw, apiserverNames...)
	if err != nil {
		return nil, edit, err
	}
	flags, err := p.flags()
	if err != nil {
		return nil, edit, err
	}
	file, encode := text.Editable(raw)
	want, token := slices.Clone(p.argv), "--"+backendFlag+"="+string(to)
	edit.After = token
	var tries iter.Seq2[int, string]
	switch f, given := last(flags, backendFlag); {
	case given && (f.at.unknown || f.value != string(cluster.Etcd2) && f.value != string(cluster.Etcd3)):
		return nil, edit, errors.New("its --storage-backend is not literally etcd2 or etcd3")
	case given && f.value == string(to):
		return raw, cluster.Edit{}, nil
	case given:
		item := want[f.at.item]
		want[f.at.item] = item[:f.at.from] + strings.Replace(item[f.at.from:f.at.to], f.value, string(to), 1) + item[f.at.to:]
		edit.Before, tries = "--"+backendFlag+"="+f.value, replacements(file, f.value, string(to))
	case len(p.words) == 0 || p.words[0].text == "":
		return nil, edit, errors.New("kube-apiserver has no flags in it")
	default: // Insert it before the first flag, because a shell redirection may follow the last.
		first := p.words[0]
		if item := want[first.item]; first.inScript {
			want[first.item] = item[:first.from] + token + " " + item[first.from:]
		} else {
			want = slices.Insert(want, first.item, token)
		}
		name, _, _ := strings.Cut(first.text, "=")
		tries = insertions(file, name, token)
	}
	spent := 0
	for at, edited := range tries {
		spent += p.weight
		if spent > maxPatchWeight {
			break
		}
		patched = encode(edited)
		q, err := parsePod(patched, apiserverNames...)
		if err == nil && slices.Equal(q.argv, want) && slices.Equal(q.rest, p.rest) && q.backend() == to {
			edit.Line = 1 + strings.Count(text.Decode([]byte(file[:at])), "\n")
			return patched, edit, nil
		}
	}
	return nil, edit, fmt.Errorf("--%s cannot be put in without changing something else: "+
		"write that flag out, with the value that it has now", backendFlag)
}

func (p *pod) backend() cluster.Backend {
	flags, _ := p.flags()
	f, _ := last(flags, backendFlag)
	return cluster.Backend(f.value)
}

// places returns the offsets at which a text occurs in a file. It stops at a count that no real manifest reaches.
func places(file, of string) (at []int) {
	const most = 100
	for _, match := range regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(of, ""))).FindAllStringIndex(file, most) {
		at = append(at, match[0])
	}
	return at
}

func replacements(file, old, with string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for _, at := range places(file, old) {
			if !yield(at, file[:at]+with+file[at+len(old):]) {
				return
			}
		}
	}
}

// insertions yields the file with token inserted before each occurrence of next, in each way that might fit: on its
// own line in a block or flow sequence, within the line in a flow sequence, and as a word in a script.
func insertions(file, next, token string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for _, at := range places(file, next) {
			before := strings.TrimRight(file[:at], `"'\`)
			quote := file[len(before):at]
			line := strings.LastIndexAny(before, "\r\n") + 1
			lineEnd := before[len(strings.TrimRight(before[:line], "\r\n")):line]
			indent, item := before[line:], quote+token+quote
			if strings.Contains(lineEnd, "\r\n") {
				lineEnd = "\r\n"
			} else {
				lineEnd = lineEnd[:min(1, len(lineEnd))]
			}
			var added []string
			switch strings.TrimSpace(indent) {
			case "-":
				added = []string{item + lineEnd + indent}
			case "":
				added = []string{item + "," + lineEnd + indent}
			}
			for _, text := range append(added, item+", ", token+" ") {
				if !yield(at, before+text+file[len(before):]) {
					return
				}
			}
			if !yield(at, file[:at]+token+" "+file[at:]) { // The quote may open the whole script rather than the word.
				return
			}
		}
	}
}
