// Package kube reads the static pods of etcd and kube-apiserver, keeps the apiserver's manifest on the
// right storage backend, and probes the apiserver's health.
package kube

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

// pod is a manifest, as far as it concerns the one container that runs a program.
type pod struct {
	container
	// hostPaths maps each volume's name to its path on the master, or to "" if it is not a hostPath volume.
	hostPaths map[string]string
	// weight is a rough measure, in bytes, of the work of parsing it.
	weight int
	// words are the program's arguments.
	words []word
	// rest has every value in the manifest but that container's command and arguments.
	rest []string
}

type container struct {
	Name, Image   string
	Command, Args yaml.Node
	Env           []struct {
		Name, Value string
		ValueFrom   yaml.Node `yaml:"valueFrom"`
	}
	Mounts []struct {
		Name    string
		Path    string `yaml:"mountPath"`
		SubPath string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
	Ports []struct {
		Name string
		Port string `yaml:"containerPort"`
	}
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`

	// argv is Command and then Args.
	argv []string
	// values holds the variables in Env that have a literal value.
	values map[string]string
	// left is shared by the pod's containers.
	left *allowance
}

type probe struct {
	Get struct{ Scheme, Host, Port, Path string } `yaml:"httpGet"`
}

type volume struct {
	Name string
	Host struct{ Path string } `yaml:"hostPath"`
}

// parsePod reads YAML or JSON. Its errors quote nothing from the file, which may hold secrets.
func parsePod(raw []byte, programs ...string) (*pod, error) {
	var document yaml.Node
	var file struct {
		Kind string
		Spec struct {
			Containers []container
			Volumes    []volume
		}
	}
	if len(raw) > maxManifestBytes {
		return nil, errLongManifest
	}
	err := yaml.Unmarshal(asYAML(text.Decode(raw)), &document)
	weight, overLimit := text.CheckYAML(&document)
	if overLimit != nil {
		return nil, overLimit
	}
	if err == nil {
		err = document.Decode(&file)
	}
	if err != nil || file.Kind != "Pod" {
		where := strings.Replace(lineNumber.FindString(fmt.Sprint(err)), "line", ", at line", 1)
		return nil, fmt.Errorf("it is not a pod in YAML or JSON%s", where)
	}
	var found []*pod
	left := allowance(maxCommandBytes)
	for _, c := range file.Spec.Containers {
		var command, args []string
		if errors.Join(c.Command.Decode(&command), c.Args.Decode(&args)) != nil {
			return nil, errors.New("a container's command or args are not a list of words")
		}
		c.argv, c.left = slices.Concat(command, args), &left
		words, runs, err := c.arguments(programs, len(command) == 0)
		switch {
		case left.spent():
			return nil, errLongCommand
		case err != nil:
			return nil, err
		case runs:
			found = append(found, &pod{container: c, words: words})
		}
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("%d of its containers run %s, and one should", len(found), programs[0])
	}
	p := found[0]
	p.rest, p.weight, p.hostPaths = flatten(&document, &p.container), len(raw)+weight, map[string]string{}
	for _, v := range slices.Backward(file.Spec.Volumes) {
		p.hostPaths[v.Name] = v.Host.Path
	}
	return p, nil
}

var (
	lineNumber = regexp.MustCompile(`line \d+`)
	// escapedInYAML matches the characters that a string may hold as they are in JSON, but not in YAML.
	escapedInYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]`)
)

// asYAML rewrites JSON without the escapes that the YAML parser lacks: `\/` and surrogate pairs. It puts one value on
// each line, as the tools that write JSON do, so that an error's line number still fits. Other text is left as it is.
func asYAML(manifest string) []byte {
	value := jsontext.Value(manifest)
	if value.Format(jsontext.WithIndent(""), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil {
		return value
	}
	return escapedInYAML.ReplaceAllFunc(value, func(char []byte) []byte {
		return []byte(strings.Trim(strconv.QuoteToASCII(string(char)), `"`))
	})
}

// flatten returns every value under n in document order, except for the command and args of one container.
func flatten(n *yaml.Node, without *container) (values []string) {
	for _, skipped := range []*yaml.Node{&without.Command, &without.Args} {
		if n.Kind == skipped.Kind && n.Line == skipped.Line && n.Column == skipped.Column {
			return nil
		}
	}
	values = []string{n.Value}
	for _, child := range n.Content {
		values = append(values, flatten(child, without)...)
	}
	return values
}

// onHost translates a path in the container to the path on the master, if it is on a hostPath volume.
func (p *pod) onHost(inside string) (outside string, ok bool) {
	longest, inside := -1, path.Clean(inside)+"/"
	for _, m := range p.Mounts {
		at := strings.TrimSuffix(path.Clean(m.Path), "/")
		host, declared := p.hostPaths[m.Name]
		if rest, below := strings.CutPrefix(inside, at+"/"); below && declared && len(at) > longest {
			longest, outside, ok = len(at), path.Join(host, m.SubPath, rest), host != ""
		}
	}
	return outside, ok
}

var imageTag = regexp.MustCompile(`:v?(\d+\.\d+\.\d+)[^/]*$`)

// release is the version in the image's tag, or zero.
func (p *pod) release() (v cluster.Version) {
	image, _, _ := strings.Cut(p.Image, "@")
	if m := imageTag.FindStringSubmatch(image); m != nil {
		v, _ = cluster.ParseVersion(m[1])
	}
	return v
}
