package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// givesUpData reports whether a request takes the operator's consent, which is good for one try.
func givesUpData(request cluster.Request) bool {
	k, _ := kindAskedBy(request.Kind)
	return k.data == goesBack || k.data == deletesKeys || k.data == putsKeysBack || request.Calico.Replace
}

// WithoutConsent says why a request would give up data that the operator has not agreed to, or returns "".
// Consent belongs to one try and to one generation. The record may be nil.
func WithoutConsent(r *cluster.Record, request cluster.Request) string {
	k, _ := kindAskedBy(request.Kind)
	ofCurrent := k.data == goesBack && !k.toPrevious || request.Kind == cluster.AskAccept
	committed := r.Edition().Committed
	if ofCurrent && request.Generation != 0 && committed != 0 && request.Generation != committed {
		return fmt.Sprintf("it was asked of generation %d, and the cluster has gone on to generation %d: ask again if it is still wanted",
			request.Generation, committed)
	}
	if request.Kind != cluster.AskRetry || r == nil || r.Failed == nil {
		return ""
	}
	if failed := r.Failed.Request; failed != nil && givesUpData(*failed) {
		return fmt.Sprintf("what failed was a %s, asked for at %s. It gives up data, so a retry does not repeat it: "+
			"run that command again if it is still wanted", failed.Kind, cluster.Stamp(failed.At))
	}
	return ""
}

// mayHaveBeenCarriedOut reports whether the cluster has moved on since a request was made, whose answer may have been
// lost with a record. It goes by the time, where there is no generation to compare with the request's.
func (p *planner) mayHaveBeenCarriedOut(request cluster.Request) bool {
	since := func(t time.Time) bool { return t.After(request.At) && !t.After(p.Now) }
	if later := p.laterGeneration(); later != nil && since(later.Time) {
		return true
	}
	if p.current == nil {
		newest := p.Inventory.Newest
		return newest != nil && newest.UID != "" && since(newest.Time)
	}
	return request.Generation == 0 && slices.ContainsFunc(p.record.History, func(o cluster.Outcome) bool {
		return GoesBack(o.Kind) && o.Result == cluster.Done && since(o.Started)
	})
}
