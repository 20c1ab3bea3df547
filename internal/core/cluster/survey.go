package cluster

import (
	"fmt"
	"slices"
	"strings"
)

// Where a 3.x generation answers the v2 API, GuardKey is a plain key there. An apiserver that still
// speaks etcd2 then gets errors, and not an empty cluster.
const (
	GuardKey   = "/registry"
	GuardValue = "moved to the v3 API by etcd-pilot: start kube-apiserver with --storage-backend=etcd3"
)

// Prefixes are v2 directories, each with a leading slash and no trailing one.
type Prefixes []string

// Match returns the prefix that is path, or a directory above it.
func (ps Prefixes) Match(path string) (string, bool) {
	for _, p := range ps {
		if rest, ok := strings.CutPrefix(path, p); ok && (rest == "" || rest[0] == '/') {
			return p, true
		}
	}
	return "", false
}

// MaxListedPrefixes bounds [Survey.Others].
const MaxListedPrefixes = 20

// Survey has the size and the shape of a v2 keyspace, so that preflight can tell whether v3 will take it.
type Survey struct {
	// Keys and Bytes count what a switchover would move; Bytes has keys and values together.
	Keys  int   `json:"keys"`
	Bytes int64 `json:"bytes"`
	// LargestKey is the key that, with its value, takes LargestBytes.
	LargestKey   string `json:"largestKey,omitempty"`
	LargestBytes int64  `json:"largestBytes,omitempty"`
	// Kept counts the keys under each keepV2 prefix that holds any.
	Kept map[string]int `json:"kept,omitempty"`
	// Others counts the keys that would move, by their first directory.
	Others map[string]int `json:"others,omitempty"`
	// Leftovers is true if there are directories, or the guard key. They are no data, but stop etcd 3.6.
	Leftovers bool `json:"leftovers,omitempty"`
	// HasV3 is true if the v3 keyspace beside it holds keys or users.
	HasV3 bool `json:"hasV3,omitempty"`
}

// InV2 reports whether the data is in the v2 keyspace. On a 3.x server that is "etcd2 mode".
func (s Survey) InV2() bool { return s.Others[GuardKey] > 0 || s.Keys > 0 && !s.HasV3 }

// V3Bytes estimates the database that the moved keys make. etcd stores a value in about twice its size.
func (s Survey) V3Bytes() int64 { return 2*s.Bytes + 128*int64(s.Keys) }

// Limits are what a v3 member will accept, from its flags or etcd's defaults.
type Limits struct {
	RequestBytes int64 `json:"requestBytes"`
	QuotaBytes   int64 `json:"quotaBytes"`
}

// DefaultLimits are etcd's own.
var DefaultLimits = Limits{RequestBytes: 1536 << 10, QuotaBytes: 2 << 30}

// On returns the limits as a version applies them: 3.1 has no flag for the size of a request.
func (l Limits) On(v Version) Limits {
	if !v.AtLeast(3, 2) {
		l.RequestBytes = DefaultLimits.RequestBytes
	}
	return l
}

// Fits reports whether a key and value of this many bytes together can be written in one request.
func (l Limits) Fits(bytes int64) bool {
	const envelope = 256 // the transaction and raft headers count against the limit too
	return bytes+envelope <= l.RequestBytes
}

// DiskMargin is what must stay free on a master's disk: etcd takes 64 MiB at a time for its log.
const DiskMargin = 256 << 20

// Unfit says why v3 would refuse the keys that move, or returns "".
func (s Survey) Unfit(l Limits) string {
	switch {
	case !l.Fits(s.LargestBytes):
		return fmt.Sprintf("%s takes %s, and etcd3 writes at most %s at a time: shrink or delete it, "+
			"or give every agent --etcd-flag max-request-bytes=%d",
			Quote(s.LargestKey), Size(s.LargestBytes), Size(l.RequestBytes), 2*s.LargestBytes)
	case s.V3Bytes() > l.QuotaBytes:
		return OverQuota(s.V3Bytes(), l)
	}
	return ""
}

// OverQuota is the sentence for data that would leave a new generation unable to take a write.
func OverQuota(bytes int64, l Limits) string {
	return fmt.Sprintf("the data needs about %s in etcd3, whose quota is %s: give every agent --etcd-flag quota-backend-bytes=%d",
		Size(bytes), Size(l.QuotaBytes), 2*bytes)
}

// Clashes is the sentence for keys that cannot move to v3 without overwriting.
func Clashes(keys ...string) string {
	quoted := make([]string, len(keys))
	for i, key := range keys {
		quoted[i] = Quote(key)
	}
	return fmt.Sprintf("the v2 and v3 keyspaces hold different values for %s: delete each from the side that is wrong", Some(quoted))
}

// KeptKeys is the sentence for keepV2 prefixes that hold keys, and a version that has no v2 API.
func KeptKeys(prefixes []string, v Version) string {
	convert := ""
	if slices.Contains(prefixes, "/calico") {
		convert = `convert Calico's with "etcd-pilot calico convert", `
	}
	return fmt.Sprintf("keys under %s must stay on the v2 API (keepV2), which etcd %s does not have: choose 3.5 or earlier, %s"+
		"or take the prefix out of keepV2 in control/settings.yaml once nothing reads it through v2", List(prefixes), v, convert)
}

// Move says which v2 keys a new 3.x generation takes into v3. Those of etcd2 always move, and all
// do if it has no v2 API. Keys under keepV2 never do.
type Move string

// The choices.
const (
	MoveNone   Move = ""
	MoveIfInV2 Move = "if-in-v2"
	MoveAll    Move = "all"
)
