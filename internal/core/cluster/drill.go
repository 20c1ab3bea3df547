package cluster

import "time"

// DefaultDrillInterval applies where the settings name none.
const DefaultDrillInterval = 24 * time.Hour

// NoDrills is the DrillInterval that turns drills off.
const NoDrills time.Duration = -1

// Drill is a trial restore that gave the same data as the live cluster had.
type Drill struct {
	Passed time.Time `json:"passed"`
	TookMs int64     `json:"tookMs"`
	// RestoredTo is the time that it restored, at which the cluster had this Revision and this many Keys.
	RestoredTo time.Time `json:"restoredTo"`
	Revision   int64     `json:"revision"`
	Keys       int64     `json:"keys"`
}
