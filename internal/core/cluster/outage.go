package cluster

import (
	"slices"
	"time"
)

// Outage is a time in which a member did not serve, or the cluster took no writes or no backups.
type Outage struct {
	Code Code `json:"code"`
	// Member is empty unless only that one was down.
	Member  Name      `json:"member,omitempty"`
	Why     string    `json:"why"`
	Started time.Time `json:"started"`
	// Ended is zero while it lasts.
	Ended time.Time `json:"ended,omitzero"`
}

// Outages are the latest few, in the order in which they were noted. The list is replaced, and never changed in place.
type Outages []Outage

// Lasting returns the index of the outage with a code and a member that has not ended, or -1.
func (os Outages) Lasting(code Code, member Name) int {
	return slices.IndexFunc(os, func(o Outage) bool { return o.Code == code && o.Member == member && o.Ended.IsZero() })
}

// With adds an outage. Those of single members make room first, so that one that keeps crashing does not push out the rest.
func (os Outages) With(outage Outage) Outages {
	const most = 20
	os = slices.Clone(os)
	if len(os) >= most {
		oldest := slices.IndexFunc(os, func(o Outage) bool { return !o.Ended.IsZero() && o.Member != "" })
		if oldest < 0 {
			oldest = max(0, slices.IndexFunc(os, func(o Outage) bool { return !o.Ended.IsZero() }))
		}
		os = slices.Delete(os, oldest, oldest+1)
	}
	return append(os, outage)
}
