package cluster

import (
	"maps"
	"slices"
	"time"
)

// Recipient is an age public key.
type Recipient string

// Settings are control/settings.yaml.
type Settings struct {
	BackupInterval  time.Duration `json:"backupInterval"`
	JournalInterval time.Duration `json:"journalInterval"`
	Retention       Retention     `json:"retention"`
	DeleteVersions  bool          `json:"deleteVersions,omitempty"`
	AgeRecipients   []Recipient   `json:"ageRecipients,omitempty"`
	ReplaceAfter    time.Duration `json:"replaceAfter"`
	CompareInterval time.Duration `json:"compareInterval"`
	KeepRevisions   int64         `json:"keepRevisions,omitempty"`
	KeepV2          Prefixes      `json:"keepV2,omitempty"`
	// FollowSpec lets a change of the spec's version overrule the version key.
	FollowSpec bool `json:"followSpec,omitempty"`
	// EtcdChecksums has the SHA-256 of each release archive that may be downloaded for a version.
	EtcdChecksums map[Version][]string `json:"etcdChecksums,omitempty"`
	// EtcdFlags are rolled out one member at a time.
	EtcdFlags FlagSet `json:"etcdFlags,omitempty"`
	Rollout   Rollout `json:"rollout,omitzero"`
	// CopyTo is the URL of a second store for backups and the journal, or empty.
	CopyTo string `json:"copyTo,omitempty"`
	// DrillInterval is negative for no drills. It is zero for the default, as in a record from a release without drills.
	DrillInterval time.Duration `json:"drillInterval,omitempty"`
}

// DefaultSettings apply where the file says nothing.
func DefaultSettings() Settings {
	return Settings{
		BackupInterval: 15 * time.Minute, JournalInterval: 5 * time.Second,
		Retention:    Retention{All: 24 * time.Hour, Hourly: 168 * time.Hour, Daily: 8760 * time.Hour},
		ReplaceAfter: 5 * time.Minute, CompareInterval: time.Hour,
		KeepV2: Prefixes{"/calico", "/coreos.com/network"},
	}
}

// SameSettings reports whether a and b are equal.
func SameSettings(a, b Settings) bool {
	return a.BackupInterval == b.BackupInterval && a.JournalInterval == b.JournalInterval && a.Retention == b.Retention &&
		a.DeleteVersions == b.DeleteVersions && slices.Equal(a.AgeRecipients, b.AgeRecipients) && a.ReplaceAfter == b.ReplaceAfter &&
		a.CompareInterval == b.CompareInterval && a.KeepRevisions == b.KeepRevisions && slices.Equal(a.KeepV2, b.KeepV2) &&
		a.FollowSpec == b.FollowSpec && maps.EqualFunc(a.EtcdChecksums, b.EtcdChecksums, slices.Equal) && a.EtcdFlags == b.EtcdFlags &&
		a.Rollout == b.Rollout && a.CopyTo == b.CopyTo && a.DrillInterval == b.DrillInterval
}

// MaxMembers is the most that memberCount may be.
const MaxMembers = 9

// Desired is what the operator's files say at the moment. A file that is absent or wrong leaves its
// field zero; a wrong one has a problem, which is a sentence.
type Desired struct {
	// Read is false until every file has been read, or found absent, once.
	Read bool `json:"read"`
	// Edition changes with the content of the three control files.
	Edition         string    `json:"edition,omitempty"`
	Key             Version   `json:"key,omitzero"`
	KeyProblem      string    `json:"keyProblem,omitempty"`
	Spec            Spec      `json:"spec,omitzero"`
	SpecProblem     string    `json:"specProblem,omitempty"`
	Settings        *Settings `json:"settings,omitempty"`
	SettingsProblem string    `json:"settingsProblem,omitempty"`
	Request         Request   `json:"request,omitzero"`
	// SpecWarning names keys of the spec that mean nothing, and so may be mistyped. The rest of it counts.
	SpecWarning string `json:"specWarning,omitempty"`
}

// Goal is the last valid desired state. It is kept in the record, so that a lost or invalid file changes nothing.
type Goal struct {
	Members int     `json:"members"`
	Version Version `json:"version,omitzero"`
	// SpecVersion is the spec's as last seen: without a version key, only a change of it counts.
	SpecVersion Version `json:"specVersion,omitzero"`
	// Overruled is what the version key said when a rollback was committed, or the spec overruled it. It is ignored until rewritten.
	Overruled Version  `json:"overruled,omitzero"`
	Settings  Settings `json:"settings"`
	// Doubted is when an older copy of the record was found in the store.
	// The control files may have come back with it, and are not followed.
	Doubted time.Time `json:"doubted,omitzero"`
}

// Equal reports whether two goals are the same.
func (g Goal) Equal(o Goal) bool {
	return g.Members == o.Members && g.Version == o.Version && g.SpecVersion == o.SpecVersion && g.Overruled == o.Overruled &&
		SameSettings(g.Settings, o.Settings) && g.Doubted.Equal(o.Doubted)
}

// With returns the goal that follows from g and what the control files say now.
func (g Goal) With(w Desired) Goal {
	if !g.Doubted.IsZero() {
		return g
	}
	if w.Key != g.Overruled {
		g.Overruled = Version{}
	}
	if w.Settings != nil {
		g.Settings = *w.Settings
	}
	switch {
	case g.specOverrules(w):
		g.Version, g.Overruled = w.Spec.Version, w.Key
	case !w.Key.IsZero() && g.Overruled.IsZero():
		g.Version = w.Key
	case w.Key.IsZero() && w.KeyProblem == "" && !w.Spec.Version.IsZero() && (w.Spec.Version != g.SpecVersion || g.Version.IsZero()):
		g.Version = w.Spec.Version
	}
	if w.Spec.Members > 0 {
		g.Members, g.SpecVersion = w.Spec.Members, w.Spec.Version
	}
	return g
}

// specOverrules reports whether the spec's version has changed since the version key was written, and is to be followed.
// A spec that only trails a key of a later minor, as with a new patch from kops, does not order a downgrade.
func (g Goal) specOverrules(w Desired) bool {
	behindKey := func(v Version) bool { return !v.IsZero() && v.MinorOnly().Compare(w.Key.MinorOnly()) < 0 }
	changed := !w.Spec.Version.IsZero() && w.Spec.Version != g.SpecVersion
	trails := behindKey(g.SpecVersion) && behindKey(w.Spec.Version)
	return g.Settings.FollowSpec && changed && !trails && !w.Key.IsZero() && w.Key != w.Spec.Version
}

// Edits are the latest changes of the goal that the control files made. They are kept in case the files turn out to
// have come from an older copy of the store.
type Edits struct {
	Members  GoalEdit[int]      `json:"members,omitzero"`
	Version  GoalEdit[Version]  `json:"version,omitzero"`
	Settings GoalEdit[Settings] `json:"settings,omitzero"`
}

// GoalEdit is a value's latest change: when it was, in which record, and what the value had been.
type GoalEdit[T int | Version | Settings] struct {
	At  time.Time `json:"at"`
	Seq int64     `json:"seq"`
	Was T         `json:"was"`
}

// Retention says how long backups are kept: every one, one an hour, and one a day.
type Retention struct {
	All    time.Duration `json:"all"`
	Hourly time.Duration `json:"hourly"`
	Daily  time.Duration `json:"daily"`
}

// Spec is etcd-manager's cluster spec.
type Spec struct {
	Members int     `json:"memberCount"`
	Version Version `json:"etcdVersion"`
}
