package control

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

const quotes = "\"'`“”‘’"

// parseVersionKey reads control/etcd-version, allowing for comments, blank lines, quotes and any text encoding.
func parseVersionKey(raw []byte) (cluster.Version, error) {
	var lines []string
	for line := range strings.Lines(text.Decode(raw)) {
		if before, _, found := strings.Cut(" "+strings.ReplaceAll(line, "\t", " "), " #"); found {
			line = before
		}
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	switch len(lines) {
	case 0:
		return cluster.Version{}, fmt.Errorf("%s is empty of any version: write one exact version, such as 3.6.17",
			cluster.Quote(strings.TrimSpace(text.Decode(raw))))
	case 1:
		return ParseVersion(lines[0])
	default:
		return cluster.Version{}, fmt.Errorf("%s is more than one line: write one exact version, such as 3.6.17",
			cluster.Quote(strings.Join(lines, "\n")))
	}
}

// ParseVersion reads a version that may have quotes and spaces around it.
func ParseVersion(typed string) (cluster.Version, error) {
	return cluster.ParseVersion(strings.TrimSpace(strings.Trim(strings.TrimSpace(typed), quotes)))
}

// number is an integer as protobuf's JSON has it: quoted or not.
type number int64

func (n *number) UnmarshalJSON(b []byte) error {
	value, err := strconv.ParseInt(strings.TrimSpace(strings.Trim(string(b), `"`)), 10, 64)
	*n = number(value)
	if err != nil {
		return fmt.Errorf("%s is not a whole number", cluster.Quote(string(b)))
	}
	return nil
}

// ParseSpec reads control/etcd-cluster-spec in either spelling that kops has used.
// The version may be left to the version key.
func ParseSpec(raw []byte) (cluster.Spec, error) {
	var file struct {
		Members      number `json:"memberCount"`
		Version      string `json:"etcdVersion"`
		SnakeMembers number `json:"member_count"`
		SnakeVersion string `json:"etcd_version"`
	}
	if err := json.Unmarshal([]byte(text.Decode(raw)), &file); err != nil {
		return cluster.Spec{}, fmt.Errorf(`%w: write JSON such as {"memberCount": 3, "etcdVersion": "3.6.17"}`, err)
	}
	var spec cluster.Spec
	members := cmp.Or(file.Members, file.SnakeMembers)
	err := CheckMembers(int64(members))
	if version := cmp.Or(file.Version, file.SnakeVersion); err == nil && version != "" {
		spec.Version, err = ParseVersion(version)
	}
	if err != nil {
		return cluster.Spec{}, err
	}
	spec.Members = int(members)
	return spec, nil
}

// specKeys are all the keys that kops and etcd-manager write.
var specKeys = []string{"memberCount", "etcdVersion", "member_count", "etcd_version"}

// specWarning names the keys of a spec that [ParseSpec] does not read.
func specWarning(raw []byte) string {
	const mostNamed = 3
	var file map[string]json.RawMessage
	if json.Unmarshal([]byte(text.Decode(raw)), &file) != nil {
		return "" // ParseSpec reports this
	}
	var unknown []string
	for _, key := range slices.Sorted(maps.Keys(file)) {
		if !slices.ContainsFunc(specKeys, func(known string) bool { return strings.EqualFold(known, key) }) {
			unknown = append(unknown, quote(key))
		}
	}
	if len(unknown) == 0 {
		return ""
	}
	named := strings.Join(unknown[:min(len(unknown), mostNamed)], ", ")
	if len(unknown) > mostNamed {
		named += fmt.Sprintf(" and %d more", len(unknown)-mostNamed)
	}
	return fmt.Sprintf("%s: etcd-pilot ignores %s: the spec's keys are memberCount and etcdVersion", SpecKey, named)
}

// CheckMembers refuses a size that no cluster can have.
func CheckMembers(n int64) error {
	if n < 1 || n > cluster.MaxMembers {
		return fmt.Errorf("a cluster cannot have %d members: choose 1 to %d, usually 3 or 5", n, cluster.MaxMembers)
	}
	return nil
}

// EncodeSpec writes the spec as etcd-manager does, which refuses any other field.
func EncodeSpec(spec cluster.Spec) []byte {
	b, _ := json.MarshalIndent(spec, "", "  ")
	return append(b, '\n')
}
