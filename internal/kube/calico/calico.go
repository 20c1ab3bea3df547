// Package calico converts the data of Calico 2.6 ("v1", in etcd's v2 keyspace) to that of Calico 3.
// It is pure: keys and values go in, and keys, values and a report come out.
package calico

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// These are Calico's paths in etcd. IPAM has the same paths in both keyspaces.
const (
	Root      = "/calico"
	ReadyKey  = Root + "/v1/Ready"
	Resources = Root + "/resources/v3/projectcalico.org/"
	IPAM      = Root + "/ipam/v2/"
	// InfoKey holds the resource that says whether the v3 data is ready.
	InfoKey = Resources + "clusterinformations/default"
)

// Data is keys and their values.
type Data map[string]string

// V1 is everything under [Root] in a v2 keyspace, including hidden keys.
type V1 struct {
	Keys Data
	// Dirs matter too: a host's directory makes a Node, even if it is empty.
	Dirs []string
}

// Options are what a conversion depends on besides the data.
type Options struct {
	Now    time.Time
	NewUID func() string
	// SkipUnreadable leaves out hidden keys and values that do not decode, as Calico's own converter silently does.
	SkipUnreadable bool
}

// converter holds one conversion. Paths are below Root, without a leading slash.
type converter struct {
	Options
	// unused holds the keys that no part of the conversion has consumed yet.
	unused Data
	paths  []string
	dirs   []string
	out    Data
	// from maps each v3 key to the v1 path that it came from.
	from   map[string]string
	report Report
}

// Convert returns the v3 data, which must not be used if the report has problems.
func Convert(v1 V1, o Options) (Data, Report) {
	c := &converter{Options: o, unused: Data{}, out: Data{}, from: map[string]string{}, report: Report{Counts: map[Kind]int{}}}
	c.takeDirs(v1)
	c.takeKeys(v1.Keys)
	c.checkVersion()
	delete(c.unused, "v1/Ready")
	for _, convert := range []func(){
		c.nodes, c.configuration, c.bgp, c.pools, c.policies, c.profiles, c.hostEndpoints, c.workloadEndpoints, c.ipam,
	} {
		convert()
	}
	for _, path := range slices.Sorted(maps.Keys(c.unused)) {
		c.report.Dropped.add(path, "Calico 3 has no place for it")
	}
	if c.SkipUnreadable {
		c.report.Skipped, c.report.Unreadable = append(c.report.Skipped, c.report.Unreadable...), nil
	}
	return c.out, c.report
}

// takeDirs records every directory that Calico sees, whether it is listed or only implied by its contents.
func (c *converter) takeDirs(v1 V1) {
	dirs := map[string]bool{}
	for _, dir := range slices.Sorted(slices.Values(v1.Dirs)) {
		if path, ours := strings.CutPrefix(dir, Root+"/"); ours {
			dirs[path] = true
			if hidden(path[strings.LastIndexByte(path, '/')+1:]) { // by its own name, not just a parent's
				c.report.Unreadable.add(path, hiddenWhy)
			}
		}
	}
	for _, key := range slices.Concat(v1.Dirs, slices.Collect(maps.Keys(v1.Keys))) {
		path, ours := strings.CutPrefix(key, Root+"/")
		for i, r := range path {
			if ours && r == '/' {
				dirs[path[:i]] = true
			}
		}
	}
	c.dirs = slices.DeleteFunc(slices.Sorted(maps.Keys(dirs)), hidden)
}

func (c *converter) takeKeys(keys Data) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if path, ours := strings.CutPrefix(key, Root+"/"); ours && hidden(path) {
			c.report.Unreadable.add(path, hiddenWhy)
		} else if ours {
			c.unused[path], c.paths = keys[key], append(c.paths, path)
		}
	}
}

const hiddenWhy = "it is hidden from Calico by the underscore"

// hidden reports whether the v2 API leaves a path out of its listings.
func hidden(path string) bool { return strings.Contains("/"+path, "/_") }

var versionPattern = regexp.MustCompile(`^v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})([-+][0-9A-Za-z.+-]*)?$`)

// checkVersion reports an error unless the data was written by Calico 2.6.5 or a later 2.x.
func (c *converter) checkVersion() {
	const path, remedy = "v1/config/CalicoVersion", "upgrade every calico/node to 2.6.5 or a later 2.6 first"
	text, found := c.unused[path]
	c.report.Version = text
	var v cluster.Version
	m := versionPattern.FindStringSubmatch(text)
	if m != nil {
		_, _ = fmt.Sscan(strings.Join(m[1:4], " "), &v.Major, &v.Minor, &v.Patch)
	}
	switch {
	case !found:
		c.report.Errors.add(path, "it is missing, so Calico is too old to convert: "+remedy)
	case m == nil:
		c.report.Errors.add(path, "%s is not the version of a release: %s", cluster.Quote(text), remedy)
	case v.Compare(cluster.Version{Major: 2, Minor: 6, Patch: 5}) < 0:
		c.report.Errors.add(path, "Calico %s is too old to convert: %s", v, remedy)
	case v.Major > 2:
		c.report.Errors.add(path, "Calico %s does not keep its data here: check which version runs", v)
	}
}

// match returns the segments of a path that stand where a pattern has "*".
func match(pattern, path string) (wild []string, ok bool) {
	want, have := strings.Split(pattern, "/"), strings.Split(path, "/")
	for i := 0; i < len(want) && len(want) == len(have); i++ {
		if want[i] == "*" {
			wild = append(wild, have[i])
		} else if want[i] != have[i] {
			return nil, false
		}
	}
	return wild, len(want) == len(have)
}

// each visits, in order, the keys that match one of the patterns, and counts them as used.
func (c *converter) each(visit func(path, value string, wild []string), patterns ...string) {
	for _, path := range c.paths {
		for _, pattern := range patterns {
			if wild, ok := match(pattern, path); ok {
				if value, unused := c.use(path); unused {
					visit(path, value, wild)
				}
			}
		}
	}
}

func (c *converter) eachDir(visit func(path, name string), parent string) {
	for _, dir := range c.dirs {
		if name, below := strings.CutPrefix(dir, parent+"/"); below && !strings.Contains(name, "/") {
			visit(dir, name)
		}
	}
}

func (c *converter) use(path string) (string, bool) {
	value, ok := c.unused[path]
	delete(c.unused, path)
	return value, ok
}

// decode parses a JSON value. It reports one that does not decode, and any unknown field, which would be lost.
func decode[T any](c *converter, path, value string) (decoded T, ok bool) {
	if err := json.Unmarshal([]byte(value), &decoded); err != nil {
		c.report.Unreadable.add(path, "it does not decode: %.200s", strings.TrimPrefix(err.Error(), "json: "))
		return decoded, false
	}
	strict := json.NewDecoder(strings.NewReader(value))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(T)); err != nil {
		c.report.Dropped.add(path, "its %.100s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return decoded, true
}

type metadata struct {
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace,omitempty"`
	UID         string            `json:"uid"`
	Created     string            `json:"creationTimestamp"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type resource[Spec any] struct {
	Kind       Kind     `json:"kind"`
	APIVersion string   `json:"apiVersion"`
	Metadata   metadata `json:"metadata"`
	Spec       Spec     `json:"spec"`
}

// emit checks a resource's metadata, and adds it to the output.
func emit[Spec any](c *converter, path string, kind Kind, meta metadata, spec Spec) {
	key := Resources + kind.plural() + "/" + strings.TrimPrefix(meta.Namespace+"/"+meta.Name, "/")
	if other, taken := c.from[key]; taken {
		if kind != kindFelixConfiguration { // That clash is already reported for the two Nodes.
			keys := [2]string{Root + "/" + other, Root + "/" + path}
			c.report.Clashes = append(c.report.Clashes, Clash{Kind: kind, Name: meta.Name, Keys: keys})
		}
		return
	}
	name := meta.Name
	if kind == kindGlobalNetworkPolicy {
		name = strings.TrimPrefix(name, tierPrefix)
	}
	c.check(path, checkName(name), checkName(cmp.Or(meta.Namespace, "default")),
		checkLabels(meta.Labels), checkAnnotations(meta.Annotations))
	meta.UID, meta.Created = c.NewUID(), cluster.Stamp(c.Now)
	c.from[key] = path
	put(c, kind, key, resource[Spec]{kind, "projectcalico.org/v3", meta, spec})
}

func put[T any](c *converter, kind Kind, key string, value T) {
	if _, taken := c.out[key]; !taken {
		c.report.Counts[kind]++
	}
	raw, _ := json.Marshal(value) // This cannot fail, since the value was built from decoded JSON.
	c.out[key] = string(raw)
}

// check reports each error that is not nil.
func (c *converter) check(path string, errs ...error) {
	for _, err := range errs {
		if err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				c.report.Errors.add(path, "%s", line)
			}
		}
	}
}

func (c *converter) renamed(path string, kind Kind, from, to string) {
	if from != to {
		c.report.Renamed = append(c.report.Renamed, Rename{Kind: kind, Key: Root + "/" + path, Name: to})
	}
}

// unless returns an error if a condition does not hold.
func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// MarkReady returns the resource at [InfoKey] with datastoreReady set. It keeps any other fields that Calico 3 has
// added.
func MarkReady(info string) (string, error) {
	var whole, spec map[string]json.RawMessage
	if json.Unmarshal([]byte(info), &whole) != nil || json.Unmarshal(whole["spec"], &spec) != nil || spec == nil {
		return "", fmt.Errorf("%s is missing, or not a ClusterInformation", InfoKey)
	}
	spec["datastoreReady"] = json.RawMessage("true")
	whole["spec"], _ = json.Marshal(spec)
	raw, err := json.Marshal(whole)
	return string(raw), err
}
