package cluster

import "time"

// Copied is what the first store held when a copy to the second store began that left nothing out.
type Copied struct {
	CopyBasis
	// Position is the journal's, and Through is the latest time whose data the second store has.
	Position
	Through time.Time `json:"through,omitzero"`
	// Pruned is when the first store had last been pruned, and PruneProblem says why the second was not pruned after that.
	Pruned       time.Time `json:"pruned,omitzero"`
	PruneProblem string    `json:"pruneProblem,omitempty"`
}

// CopyBasis is what the second store's backups and control files depend on.
type CopyBasis struct {
	To     string     `json:"to"`
	Backup BackupName `json:"backup"`
	Flaw   Flaw       `json:"flaw,omitempty"`
	// Desired is the edition of the control files.
	Desired string `json:"desired"`
}
