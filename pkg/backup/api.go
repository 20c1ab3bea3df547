package backup

import (
	"context"
	"crypto/tls"
	"os"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// This file lets other modules name and make the values that the package's functions take.

// Open returns the backups in the store at a URL such as s3://bucket/prefix or file:///dir. It unpacks them
// in the system's temporary directory, and has no key for encrypted ones: [New] takes both a directory and a key.
func Open(ctx context.Context, url string) (*Repo, error) {
	s, err := OpenStore(ctx, url)
	if err != nil {
		return nil, err
	}
	return New(s, os.TempDir(), "")
}

// OpenStore returns the store at a URL, without contacting it.
func OpenStore(ctx context.Context, url string) (Store, error) { return store.Open(ctx, url) }

// Dial returns a client of the etcd member at a client URL, for an [Order] or a [Journal]. It uses secure for https.
func Dial(url string, version Version, secure *tls.Config) (*Member, error) {
	return etcd.Dial(url, version, secure)
}

// ParseVersion reads an exact etcd version, such as "3.6.17" or "v3.6.17".
func ParseVersion(text string) (Version, error) { return cluster.ParseVersion(text) }

// NewName returns the name for a backup that is begun at t. The counter, from 1 to 899999, keeps apart those of one second.
func NewName(t time.Time, counter int) Name { return cluster.NewBackupName(t, counter) }

// DefaultSettings returns the settings of a cluster that has no settings file.
func DefaultSettings() Settings { return cluster.DefaultSettings() }

// DefaultLimits returns the limits of an etcd that is given no flags for them.
func DefaultLimits() Limits { return cluster.DefaultLimits }

// Backups and the journal.
type (
	// Backup describes one published backup.
	Backup = cluster.Backup
	// Name is a backup's folder in the store: a time and a counter.
	Name = cluster.BackupName
	// Flaw says why a backup is never taken for the latest.
	Flaw = cluster.Flaw
	// Origin is the cluster and the generation that data comes from.
	Origin = cluster.Origin
	// Position is a place in a generation's history.
	Position = cluster.Position
	// Timeline numbers a stretch of history in which backups and journal are known to continue one another.
	Timeline = cluster.Timeline
	// Anchor identifies an entry of the raft log.
	Anchor = cluster.Anchor
	// Ancestor is the last place in a timeline that a stopped member's log holds.
	Ancestor = cluster.Ancestor
	// Span is a stretch of time to any moment of which the cluster can be restored.
	Span = cluster.Span
	// Progress is how far a running journal has come. The zero Progress stands for no running journal.
	Progress = cluster.Journal
	// Recipient is an age public key.
	Recipient = cluster.Recipient
)

// Latest stands for the newest backup that has no [Flaw] or, if all have one, for the newest.
const Latest Name = cluster.Latest

// The flaws.
const (
	FailedVerification Flaw = cluster.FailedVerification
	DivergedMember     Flaw = cluster.DivergedMember
	FutureDate         Flaw = cluster.FutureDate
)

// The cluster that is backed up.
type (
	// UID identifies a cluster across its generations.
	UID = cluster.UID
	// GenerationID numbers a cluster's generations. Each restore begins a new one.
	GenerationID = cluster.GenerationID
	// MemberID is etcd's ID of a member.
	MemberID = cluster.MemberID
	// Version is an exact etcd version.
	Version = cluster.Version
	// Spec is the cluster's size and version.
	Spec = cluster.Spec
	// Settings are the content of control/settings.yaml.
	Settings = cluster.Settings
	// FlagSet is the settings' etcdFlags.
	FlagSet = cluster.FlagSet
	// Rollout paces a change of version or of flags.
	Rollout = cluster.Rollout
	// Window is when such changes may start.
	Window = cluster.Window
	// Lineage names the clusters that one was restored in place of.
	Lineage = cluster.Lineage
	// Retention says how long backups are kept.
	Retention = cluster.Retention
	// Member is a client of one etcd member, from [Dial]. Its Snapshot method fits [Order.V3], its ProbeV2 method
	// fits [V2Probe], and Close releases it.
	Member = etcd.Client
	// V2Source says where a member's v2 keyspace is read from.
	V2Source = etcdv2.Source
	// V2Probe makes a quorum read of a key, and returns the member's v2 index.
	V2Probe = etcdv2.Probe
)

// The data that a new generation starts from.
type (
	// Token names a generation's base and data directories.
	Token = cluster.Token
	// Base describes the stored starting state of a generation.
	Base = cluster.Base
	// Seed is unpacked data: the path of a v3 database, a v2 keyspace, or both.
	Seed = etcd.Seed
	// V2Keyspace is a v2 store in memory.
	V2Keyspace = etcdv2.Keyspace
	// Survey gives the size of a v2 keyspace.
	Survey = cluster.Survey
	// Prefixes are directories of the v2 keyspace.
	Prefixes = cluster.Prefixes
	// Limits are the largest request and the largest database that etcd accepts.
	Limits = cluster.Limits
	// API names a keyspace.
	API = cluster.API
	// Move says whether the v2 keys move to the v3 keyspace.
	Move = cluster.Move
)

// The keyspaces.
const (
	V2 API = cluster.V2
	V3 API = cluster.V3
)

// The choices of what moves. Keys move whatever the choice if they come from etcd2, or the target has no v2 API.
const (
	MoveNone   Move = cluster.MoveNone
	MoveIfInV2 Move = cluster.MoveIfInV2
	MoveAll    Move = cluster.MoveAll
)

// The store.
type (
	// Store holds one cluster's objects.
	Store = store.Store
	// Key is a path below the store's root.
	Key = store.Key
	// Tag stands for one content of a key. It is empty for a key that does not exist.
	Tag = store.Tag
	// Object is one entry of a listing.
	Object = store.Object
)

// The errors by which a [Store] answers. Any other error means that the outcome is unknown.
var (
	ErrNotFound = store.ErrNotFound
	ErrConflict = store.ErrConflict
	ErrTooLarge = store.ErrTooLarge
)
