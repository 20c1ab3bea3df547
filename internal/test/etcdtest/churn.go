package etcdtest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"testing"
)

// churnNames are the parts that Churn makes paths of, up to three deep.
var churnNames = []string{"a", "kept", "_hidden", "ü 世%?"}

// Churn makes n random v2 requests of every kind, on so few paths that they collide and many fail.
func (m *Member) Churn(t testing.TB, rng *rand.Rand, n int) {
	t.Helper()
	index := 0
	for range n {
		key, form := "", url.Values{}
		for range 1 + rng.IntN(3) {
			key += "/" + churnNames[rng.IntN(len(churnNames))]
		}
		value := func() string { return []string{"", "x", "y", "<ü>\n\"\x00"}[rng.IntN(4)] }
		maybe := func(oneIn int, name, value string) {
			if rng.IntN(oneIn) == 0 {
				form.Set(name, value)
			}
		}
		methods := []string{http.MethodPut, http.MethodPut, http.MethodPut, http.MethodPut, http.MethodPost, http.MethodDelete}
		method := methods[rng.IntN(len(methods))]
		maybe(6, "prevValue", value())
		maybe(8, "prevIndex", fmt.Sprint(max(1, index-rng.IntN(10))))
		maybe(4, "dir", "true")
		if method == http.MethodDelete {
			maybe(3, "recursive", "true")
		} else {
			maybe(4, "prevExist", fmt.Sprint(rng.IntN(3) > 0))
			maybe(4, "ttl", []string{"1", "1000", "2000"}[rng.IntN(3)])
			maybe(8, "refresh", "true")
			if !form.Has("refresh") {
				form.Set("value", value())
			}
		}
		reply := m.V2(t, method, key, form.Encode())
		_, _ = io.Copy(io.Discard, reply.Body)
		_ = reply.Body.Close()
		if seen, _ := strconv.Atoi(reply.Header.Get("X-Etcd-Index")); seen > 0 {
			index = seen
		}
	}
}
