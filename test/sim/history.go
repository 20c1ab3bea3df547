package sim

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const replaceAfter = 20 * time.Second

// play forms a cluster and has the operator change it, with faults; then it heals everything, and
// the cluster must come to rest as desired. Consecutive seeds go through every pair of versions.
func (w *world) play(seed uint64) {
	from, to := versions[seed%uint64(len(versions))], versions[seed/uint64(len(versions))%uint64(len(versions))]
	if w.oneIn(3) {
		from = versions[0] // the switchover is the main job
	}
	size := pick(w, 1, 2, 3, 3, 3, 3, 5)
	w.store = store{bucket: bucket{now: &w.now}}
	w.store.loseAllBut()
	w.store.set(settingsKey, fmt.Appendf(nil, "replaceAfter: %s\ncompareInterval: 5s\nretention: {all: %s}\n%s\n%s",
		replaceAfter, pick(w, "24h", "24h", "1m"), extraSettings(seed), w.rolloutSettings()))
	w.has = features{downloads: w.oneIn(10), certificates: w.oneIn(10) || w.aim == restless, names: w.oneIn(10), apiServer: w.oneIn(10)}
	w.skewed, w.lag = w.oneIn(4), pick(w, time.Second, time.Second, time.Second, 2*time.Second, 100*time.Millisecond)
	w.auth, w.initialCheck = w.oneIn(8), w.oneIn(3)
	w.intent = intent{size: size, spec: from, requested: cluster.Versions{from}, wanted: cluster.Versions{from},
		permits: map[cluster.RequestID]permit{}}
	for i := range size + pick(w, 0, 0, 0, 1, 2) {
		w.masters = append(w.masters, &master{node: cluster.Node{
			Name: cluster.Name(rune('a' + i)), Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}),
			Real: cluster.Ports{Client: 1, Peer: 2}, Standby: cluster.Ports{Client: 3, Peer: 4}, Gossip: 5, Host: string(rune('a'+i)) + ".internal",
		}, clock: w.newClock()})
	}
	w.tell("operator", fmt.Sprintf("asks for %d members at %s, and starts %d agents", size, from, len(w.masters)))
	w.writeSpec()
	w.client()
	w.heartbeat()
	for _, m := range w.masters {
		w.reboot(m)
		m.cas.Own = firstCAs
		m.backend = cluster.V3.Backend()
		if from.IsV2() {
			m.backend = cluster.V2.Backend()
		}
	}
	if w.oneIn(12) && !w.adopt(from) {
		return
	}
	for _, m := range w.masters {
		w.after(w.within(2*time.Second), func() { w.startAgent(m) })
	}
	if w.oneIn(6) {
		w.trouble()
	}
	w.comeToRest()
	if w.oneIn(3) {
		w.age()
	}
	if w.broken != "" {
		return
	}
	switch w.rng.IntN(26) {
	case 0:
		w.moveAll()
	case 1:
		w.loseEveryDisk()
	case 2:
		w.loseMajority(to)
	case 3:
		w.rewindDisks()
	case 4:
		w.bootCopies(to)
	case 5:
		w.startNamesakes()
	case 6:
		w.startSecondCluster()
	case 7:
		w.putBackFilesFirst(to)
	case 8:
		w.loseEveryRecord()
	case 9:
		w.missAGeneration()
	default:
		w.ask(to)
	}
	w.trouble()
	if w.oneIn(3) {
		w.ask(pick(w, versions...))
		w.trouble()
	}
	w.comeToRest()
	w.staysAtRest()
}

// age stands for years of writes. It adds more than revisionLeap, so a base that is built on an old mark would serve
// a revision twice.
func (w *world) age() {
	if w.broken != "" {
		return
	}
	w.tell("operator", "lets years go by")
	w.open.revision += 3 * revisionLeap
	w.backUp()
}
