// Package manifest writes the systemd unit and the static pod that run an agent, or its member without it.
package manifest

import (
	"cmp"
	"embed"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"unicode"
	"unicode/utf8"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Agent is what a unit or a pod needs to know of the agent that it runs.
type Agent struct {
	// Cluster is the cluster's short name, such as main or events, for names and descriptions.
	Cluster string
	// Program is the binary's path for a unit, and Image the image for a pod.
	Program, Image string
	Args           []string
	// Env has NAME=VALUE pairs.
	Env []string
	// Address is empty if the agent picks its own. Probes then dial 127.0.0.1, where it listens too.
	Address  string
	HTTPPort uint16
	Paths    []Path
	// Template makes a unit for systemd to instantiate, with its settings in an environment file.
	Template bool
}

// Path is a place on the host that the agent needs.
type Path struct {
	Path          string
	File, Written bool
	// Optional means that the path need not exist.
	Optional bool
	// Data means that it holds etcd's data, so the agent must not start before its volume is mounted.
	Data bool
	// Guarded means that a unit keeps it read-only, even within a writable directory.
	Guarded bool
}

//go:embed *.tmpl
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"word": systemdWord,
	// Only a command line has variables expanded in it.
	"arg":     func(text string) string { return systemdWord(strings.ReplaceAll(text, "$", "$$")) },
	"yaml":    strconv.QuoteToASCII,
	"podText": func(text string) string { return strconv.QuoteToASCII(strings.ReplaceAll(text, "$", "$$")) },
	"name":    func(pair string) string { name, _, _ := strings.Cut(pair, "="); return name },
	"value":   func(pair string) string { _, value, _ := strings.Cut(pair, "="); return value },
}).ParseFS(files, "*.tmpl"))

var (
	plainWord   = regexp.MustCompile(`^[-A-Za-z0-9_/.,:=@+]+$`)
	clusterName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$`)
)

func systemdWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(text) + `"`
}

// Systemd writes a unit.
func (a Agent) Systemd(w io.Writer) error {
	// A unit is given the directory of a file that it writes. The file alone would be a bind mount, which the
	// kernel detaches when another program replaces the file, as "sed -i" does.
	a.Paths = slices.Clone(a.Paths)
	for i, p := range a.Paths {
		if p.File && p.Written {
			a.Paths[i] = Path{Path: filepath.Dir(p.Path), Written: true}
			if target, err := filepath.EvalSymlinks(p.Path); err == nil && !a.Template {
				a.Paths = append(a.Paths, Path{Path: filepath.Dir(target), Written: true})
			}
		}
	}
	return a.write(w, "unit.tmpl")
}

// StaticPod writes a pod for kubelet's manifest folder.
func (a Agent) StaticPod(w io.Writer) error { return a.write(w, "pod.tmpl") }

func (a Agent) write(w io.Writer, name string) error {
	if err := a.check(); err != nil {
		return err
	}
	a.Paths = merged(a.Paths)
	return templates.ExecuteTemplate(w, name, a)
}

// check refuses what could not be written as the text that it is.
func (a Agent) check() error {
	if !a.Template && !clusterName.MatchString(a.Cluster) {
		return fmt.Errorf("%s cannot be part of a unit's or a pod's name: "+
			"give --cluster up to 40 lower-case letters, digits and hyphens", cluster.Quote(a.Cluster))
	}
	texts := slices.Concat(a.Args, a.Env, []string{a.Program, a.Image})
	for _, p := range a.Paths {
		if !filepath.IsAbs(p.Path) {
			return fmt.Errorf("%s means nothing to systemd or kubelet: give an absolute path", cluster.Quote(p.Path))
		}
		texts = append(texts, p.Path)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf("%s has a control character or invalid UTF-8: remove it", cluster.Quote(text))
		}
	}
	return nil
}

// merged combines the entries for the same path. It sorts the result, so that parents come before the mounts within
// them.
func merged(paths []Path) []Path {
	byPath := map[string]Path{}
	for _, p := range paths {
		p.Path = filepath.Clean(p.Path)
		if same, found := byPath[p.Path]; found {
			p.Written, p.Data, p.Guarded = p.Written || same.Written, p.Data || same.Data, p.Guarded || same.Guarded
			p.Optional = p.Optional && same.Optional
		}
		byPath[p.Path] = p
	}
	return slices.SortedFunc(maps.Values(byPath), func(p, q Path) int { return cmp.Compare(p.Path, q.Path) })
}
