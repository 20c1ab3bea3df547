package calico

import (
	"crypto/sha1"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const (
	tierPrefix                 = "default."
	oldNamespace, newNamespace = "calico/k8s_ns", "projectcalico.org/namespace"
)

var (
	foreignRun = regexp.MustCompile(`[^a-z0-9.-]+`)
	dottedRun  = regexp.MustCompile(`[.-]*\.[.-]*`)
	dashes     = strings.NewReplacer(".", "-", ":", "-", "/", "-")
)

func unescape(segment string) string {
	return strings.ReplaceAll(strings.ReplaceAll(segment, "%2f", "/"), "%25", "%")
}

// nodeName turns any text into a valid name. It adds no hash, because calico/node must derive the same name.
func nodeName(s string) string {
	s = foreignRun.ReplaceAllString(strings.ReplaceAll(strings.ToLower(s), "/", "."), "-")
	return strings.Trim(dottedRun.ReplaceAllString(s, "."), ".-")
}

// withHash appends a hash of the original to a name that was changed, so that different originals keep different
// names.
func withHash(original, changed string) string {
	if original == changed {
		return changed
	}
	return fmt.Sprintf("%s-%.4x", changed, sha1.Sum([]byte(original)))
}

func objectName(s string) string { return withHash(s, nodeName(s)) }
func policyName(s string) string { return withHash(s, strings.ReplaceAll(nodeName(s), ".", "-")) }

func profileName(s string) string {
	if namespace, ok := strings.CutPrefix(s, "k8s_ns."); ok {
		s = "kns." + namespace
	}
	return objectName(s)
}

func addressName(a netip.Addr) string { return dashes.Replace(a.StringExpanded()) }

var (
	dnsName   = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	labelPart = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`)
)

func checkName(name string) error {
	return unless(len(name) <= 253 && dnsName.MatchString(name),
		"%s cannot be a name in Calico 3, which takes up to 253 lower-case letters, digits, dashes and dots: rename it",
		cluster.Quote(name))
}

func isLabelKey(key string) bool {
	if prefix, rest, found := strings.Cut(key, "/"); found {
		return checkName(prefix) == nil && labelPart.MatchString(rest)
	}
	return labelPart.MatchString(key)
}

func checkLabels(labels map[string]string) (err error) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		err = errors.Join(err, unless(isLabelKey(key) && (labels[key] == "" || labelPart.MatchString(labels[key])),
			"the label %s breaks Kubernetes' rules for labels: change it", cluster.Quote(key+"="+labels[key])))
	}
	return err
}

func checkAnnotations(annotations map[string]string) (err error) {
	size := 0
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		size += len(key) + len(annotations[key])
		err = errors.Join(err, unless(isLabelKey(strings.ToLower(key)),
			"the annotation %s breaks Kubernetes' rules for keys: change it", cluster.Quote(key)))
	}
	return errors.Join(err, unless(size <= 256<<10, "its annotations take more than 256 KiB: shorten them"))
}
