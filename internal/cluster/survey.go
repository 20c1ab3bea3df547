package cluster

// Survey sizes up a v2 keyspace, so that preflight can tell whether v3 will take it.
type Survey struct {
	Keys  int   `json:"keys"`
	Bytes int64 `json:"bytes"` // keys and values together
	// LargestKey is the key that, with its value, takes LargestBytes.
	LargestKey   string `json:"largestKey,omitempty"`
	LargestBytes int64  `json:"largestBytes,omitempty"`
	// Kept counts the keys under each keepV2 prefix that holds any.
	Kept map[string]int `json:"kept,omitempty"`
}

// Limits are what a v3 member will accept, from its flags or etcd's defaults.
type Limits struct {
	RequestBytes int64 `json:"requestBytes"`
	QuotaBytes   int64 `json:"quotaBytes"`
}

// DefaultLimits are etcd's own.
var DefaultLimits = Limits{RequestBytes: 1536 << 10, QuotaBytes: 2 << 30}

// Fits reports whether a key and value of this many bytes together can be written in one request.
func (l Limits) Fits(bytes int64) bool {
	const envelope = 256 // the transaction and raft headers count against the limit too
	return bytes+envelope <= l.RequestBytes
}
