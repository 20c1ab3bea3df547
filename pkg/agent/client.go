package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// The status and its parts. Their fields and values are those of "etcd-pilot status --json".
type (
	// Status is what the leader last published about the cluster.
	Status = cluster.Status
	// Phase sums up a cluster in a word.
	Phase = cluster.Phase
	// Code is the stable name of a reason or a problem. The runbook has a heading for each.
	Code = cluster.Code
	// Problem is a warning with its code.
	Problem = cluster.Problem
	// Problems are a status's warnings.
	Problems = cluster.Problems
	// Severity is "critical" or "warning".
	Severity = cluster.Severity
	// MemberName is the name of a member and of its agent.
	MemberName = cluster.Name
	// MemberStatus is one member's row of the status.
	MemberStatus = cluster.MemberStatus
	// Figures are a member's measurements.
	Figures = cluster.Figures
	// Role is "voter" or "learner".
	Role = cluster.Role
	// APIServerStatus is the state of a master's kube-apiserver.
	APIServerStatus = cluster.APIServerStatus
	// Backend is kube-apiserver's storage backend.
	Backend = cluster.Backend
	// BackupStatus describes the newest backup.
	BackupStatus = cluster.BackupStatus
	// Progress describes the operation under way.
	Progress = cluster.Progress
	// Outcome describes an operation that has ended.
	Outcome = cluster.Outcome
	// RequestID names the request that asked for an operation.
	RequestID = cluster.RequestID
	// Drill describes a trial restore that passed.
	Drill = cluster.Drill
	// OperationKind names an operation, such as "upgrade".
	OperationKind = cluster.OperationKind
	// StageKind names a stage of an operation.
	StageKind = cluster.StageKind
	// Result is "done", "aborted" or "failed".
	Result = cluster.Result
)

// The phases.
const (
	Forming  Phase = cluster.Forming
	Working  Phase = cluster.Working
	Ready    Phase = cluster.Ready
	Degraded Phase = cluster.Degraded
	Blocked  Phase = cluster.Blocked
	Down     Phase = cluster.Down
)

// Client reads a cluster's status and asks its leader for operations, as the commands of etcd-pilot do.
// It talks only to the store, and is safe for concurrent use.
//
// A method that waits does so until its context ends, and its error then matches the context's. Work that
// the leader has begun goes on; a backup or a restore that no leader has taken up is withdrawn.
type Client struct {
	operator operator.Operator
}

// OpenClient returns a client of the cluster whose store is at a URL such as s3://bucket/prefix or file:///dir.
func OpenClient(ctx context.Context, url string) (*Client, error) {
	s, err := store.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	return &Client{operator.Operator{Store: s, Asker: operator.LocalUser()}}, nil
}

// Init writes the spec of a new cluster, which the agents then form. It fails if the store has another spec.
func (c *Client) Init(ctx context.Context, spec backup.Spec) error {
	if err := errors.Join(checkSupported(spec.Version), control.CheckMembers(int64(spec.Members))); err != nil {
		return err
	}
	_, err := c.operator.Init(ctx, spec)
	return err
}

// Status returns the last status that a leader published. Its Stale field is true if no leader has done so lately.
func (c *Client) Status(ctx context.Context) (Status, error) {
	published, err := c.operator.Status(ctx)
	return published.Status, err
}

// Wait returns once the cluster is [Ready], and fails once it is [Blocked]. Either way it returns the last status seen.
func (c *Client) Wait(ctx context.Context) (Status, error) {
	return c.waitFor(ctx, cluster.Spec{})
}

// SetVersion sets the desired version, and waits as [Client.Wait] does. It changes nothing if the leader's plan
// for that version is blocked, and fails if someone else sets another version meanwhile.
func (c *Client) SetVersion(ctx context.Context, version backup.Version) (Status, error) {
	if err := checkSupported(version); err != nil {
		return Status{}, err
	}
	// Without a leader there is no plan to check. The next leader checks it before it acts.
	forecast, err := c.operator.Plan(ctx, version)
	if err != nil && !errors.Is(err, operator.ErrNoLeader) {
		return Status{}, withContextError(ctx, err)
	}
	if len(forecast.Blockers) > 0 {
		return Status{}, fmt.Errorf("the desired version is unchanged; blocked: %s", strings.Join(forecast.Blockers, "; "))
	}
	if err := control.WriteVersion(ctx, c.operator.Store, version); err != nil {
		return Status{}, withContextError(ctx, err)
	}
	return c.waitFor(ctx, cluster.Spec{Version: version})
}

// SetMembers sets the desired number of members, and waits as [Client.Wait] does. It fails if someone else
// sets another number meanwhile.
func (c *Client) SetMembers(ctx context.Context, members int) (Status, error) {
	if err := control.CheckMembers(int64(members)); err != nil {
		return Status{}, err
	}
	if err := c.operator.SetMembers(ctx, members); err != nil {
		return Status{}, withContextError(ctx, err)
	}
	return c.waitFor(ctx, cluster.Spec{Members: members})
}

// Backup has the leader take a backup, and returns its name once it has been verified.
func (c *Client) Backup(ctx context.Context) (backup.Name, error) {
	answer, err := c.operator.Ask(ctx, cluster.Request{Kind: cluster.AskBackup}, true)
	if err != nil {
		return "", withContextError(ctx, err)
	}
	return backup.Name(answer), nil
}

// Restore replaces the cluster's data with a backup, and so discards every write since. It asks for no
// confirmation, and therefore takes a backup's own name and not [backup.Latest]. What the cluster holds is
// saved as a backup first, if it can be read. Restore returns the leader's account of what it did.
func (c *Client) Restore(ctx context.Context, name backup.Name) (string, error) {
	if _, ok := name.Time(); !ok {
		return "", fmt.Errorf("%w: %s is not a backup's own name", backup.ErrMissing, cluster.Quote(string(name)))
	}
	return c.restore(ctx, cluster.Request{Kind: cluster.AskRestore, Backup: name})
}

// RestoreToTime is [Client.Restore] for the data as of the last change at or before t.
func (c *Client) RestoreToTime(ctx context.Context, t time.Time) (string, error) {
	if t.IsZero() {
		return "", errors.New("the time to restore to is zero")
	}
	return c.restore(ctx, cluster.Request{Kind: cluster.AskRestore, ToTime: t})
}

func (c *Client) restore(ctx context.Context, request cluster.Request) (string, error) {
	// The request holds only for the present generation, so that it cannot end a later one.
	record, err := control.RecordIfUsable(ctx, c.operator.Store)
	if err != nil {
		return "", withContextError(ctx, err)
	}
	request.Generation = record.Edition().Committed
	answer, err := c.operator.Ask(ctx, request, true)
	if err != nil {
		return "", withContextError(ctx, err)
	}
	return answer, nil
}

// waitFor waits until the cluster is ready with what this call has written.
func (c *Client) waitFor(ctx context.Context, written cluster.Spec) (Status, error) {
	o := c.operator
	o.Written = written
	o.NoteWritten(ctx)
	status, err := o.Wait(ctx, written.Version)
	return status, withContextError(ctx, err)
}

func checkSupported(version cluster.Version) error {
	if !version.Supported() {
		return errors.New(version.Unsupported())
	}
	return nil
}

// withContextError makes an error match that of a context that has ended.
func withContextError(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil || errors.Is(err, ctx.Err()) {
		return err
	}
	return fmt.Errorf("%w: %w", ctx.Err(), err)
}
