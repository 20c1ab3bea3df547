package undo

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestLogDiffAndUsage(t *testing.T) {
	c := start(t)
	c.put("pods/shop/gone", "1", "pods/shop/changed", "1", "pods/shop/same-again", "1", "pods/shop-2/gone", "1")
	from := c.now()
	c.remove("pods/shop/gone", "pods/shop-2/", "pods/shop/same-again")
	c.backUp()
	c.put("pods/shop/changed", "1234", "pods/shop/same-again", "1", "secrets/shop/added", "12")
	to := c.now()
	c.put("pods/shop/later", "")
	h := c.history()

	log := func(q Query) (got []string) {
		omitted, err := h.Log(t.Context(), q, func(e Entry) error {
			got = append(got, fmt.Sprint(e.Revision, " ", e.Op, " ", e.Name))
			return nil
		})
		must(t, err)
		return append(got, omitted...)
	}
	equal(t, strings.Join(log(Query{Scope: shop, Since: from, Until: to}), ", "),
		"6 delete gone, 8 delete same-again, 9 put changed, 10 put same-again, 11 put added")
	equal(t, fmt.Sprint(log(Query{Scope: cluster.Scope{Prefix: registry + "pods/shop-"}, OnlyDeletes: true})), "[7 delete gone]")

	d, err := h.Diff(t.Context(), from, to, shop)
	must(t, err)
	equal(t, fmt.Sprint(d.Added, d.Changed, d.Deleted), "[Secret shop/added] [Pod shop/changed] [Pod shop/gone]")
	d, err = h.Diff(t.Context(), to, time.Time{}, cluster.Scope{})
	must(t, err)
	equal(t, fmt.Sprint(d.Added, d.Changed, d.Deleted), "[Pod shop/later] [] []")

	u, err := h.Usage(t.Context(), from)
	must(t, err)
	key := func(name string) int64 { return int64(len(registry + "pods/shop/" + name)) }
	pods := u.Groups[0]
	equal(t, pods, Share{
		Kind: "Pod", Namespace: "shop", Keys: 3, Bytes: key("changed") + 4 + key("same-again") + 1 + key("later"),
		BytesGrown: 3 + key("later") - key("gone") - 1, Writes: 5, WritesPerSecond: 5 / u.Until.Sub(from).Seconds(),
		BytesWritten: key("gone") + 2*key("same-again") + 1 + key("changed") + 4 + key("later"),
	})
	equal(t, fmt.Sprint(u.Total.Keys, u.Total.KeysGrown, u.Total.Writes, len(u.Kinds), len(u.Namespaces)), "4 0 7 2 2")
	u, err = h.Usage(t.Context(), from.Add(-time.Hour)) // before the first backup
	must(t, err)
	equal(t, u.Total.KeysGrown, 4)
}

func TestTheLastCoveredTimeSkipsAPauseOfTheJournal(t *testing.T) {
	c := start(t)
	before := c.now()
	c.put("pods/shop/a", "before the pause")
	c.now()
	c.stopJournal()
	c.put("pods/shop/a", "in the pause")
	paused := time.Now()
	time.Sleep(2 * time.Millisecond) // The journal counts in whole milliseconds.
	c.startJournal()
	after := c.now()
	h := c.history()

	for _, unchanged := range []time.Time{before, after, before.Add(-time.Hour)} {
		equal(t, h.lastCovered(t.Context(), unchanged), unchanged)
	}
	last := h.lastCovered(t.Context(), paused)
	if !last.After(before) || !last.Before(paused) {
		t.Fatalf("got %s, want a time between %s and %s", last, before, paused)
	}
	u := c.undelete(shop, last)
	u.Overwrite = true
	putBack(t, u)
	equal(t, string(c.get("pods/shop/a").Value), "before the pause")
}

func TestBursts(t *testing.T) {
	var b Bursts
	began := time.Unix(0, 0)
	add := func(second int, op Op, key string) {
		b.Add(Entry{Time: began.Add(time.Duration(second) * time.Second), Op: op, Object: ParseKey(registry + key)})
	}
	add(0, Delete, "pods/shop/early")
	for i := range 6 {
		add(10+i, Put, "leases/kube-system/a")
		add(10+i, Delete, fmt.Sprint([]string{"secrets", "secrets", "pods"}[i%3], "/shop/", i))
	}
	add(15, Delete, "pods/shop-2/a")
	add(20, Delete, "namespaces/shop")
	var got []string
	for _, line := range b.Lines() {
		got = append(got, fmt.Sprint(line.Time.Unix(), " ", line.Op, " ", line.What))
	}
	equal(t, strings.Join(got, "\n"), `0 delete Pod shop/early
10 put 6 writes in namespace kube-system (Lease 6) over 5s
10 delete 7 objects in namespace shop (Secret 4, Pod 2, Namespace 1) over 10s
15 delete Pod shop-2/a`)
}
