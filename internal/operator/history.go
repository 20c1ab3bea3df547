package operator

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// The kinds of entry that are no operation, and the results that only they have.
const (
	KindOutage  cluster.OperationKind = "outage"
	KindCommand cluster.OperationKind = "command"

	Ongoing cluster.Result = "ongoing"
	Ended   cluster.Result = "ended"
	// Asked is for a command whose answer is not known, or that needs none.
	Asked cluster.Result = "asked"
)

// Entry is a line of the history: an operation, an outage, or a command that led to no operation.
type Entry struct {
	cluster.Outcome
	// AskedBy is empty for what no command asked for.
	AskedBy string `json:"askedBy,omitempty"`
	// Code and Member are an outage's.
	Code   cluster.Code `json:"code,omitempty"`
	Member cluster.Name `json:"member,omitempty"`
}

// IsOperation reports whether the entry is one of an operation.
func (e Entry) IsOperation() bool { return e.Kind != KindOutage && e.Kind != KindCommand }

// LocalUser returns USER@HOST for whoever runs this program. Under sudo, that is who ran sudo.
func LocalUser() string {
	name := strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return strings.TrimSuffix(cmp.Or(os.Getenv("SUDO_USER"), name)+"@"+host, "@")
}

// note adds a command to the history. It ignores a failure, because the command has taken effect by now.
func (o Operator) note(ctx context.Context, c control.Command) {
	if o.Asker == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	c.By = fmt.Sprintf("%.100s", o.Asker)
	_ = control.AddCommand(ctx, o.Store, c)
}

// NoteWritten tells the history who has set the size or the version in Written, if either is set.
func (o Operator) NoteWritten(ctx context.Context) {
	if now := time.Now().UTC(); !o.Written.Version.IsZero() {
		o.note(ctx, control.Command{At: now, Name: "set-version " + o.Written.Version.String(), Version: o.Written.Version})
	} else if o.Written.Members != 0 {
		o.note(ctx, control.Command{At: now, Name: fmt.Sprint("set-members ", o.Written.Members), Members: o.Written.Members})
	}
}

// History returns what has happened, oldest first.
func (o Operator) History(ctx context.Context) ([]Entry, error) {
	record, _, err := control.ReadRecord(ctx, o.Store)
	if record == nil && err == nil {
		record = &cluster.Record{}
		_, err = o.Status(ctx) // which says so if the store holds no cluster
	}
	if err != nil {
		return nil, err
	}
	commands, _, err := control.ReadCommands(ctx, o.Store)
	return historyOf(record, commands, time.Now().UTC()), err
}

func historyOf(r *cluster.Record, commands []control.Command, now time.Time) []Entry {
	entries := []Entry{}
	for _, outcome := range r.History {
		entries = append(entries, Entry{Outcome: outcome})
	}
	var others []Entry
	for i, c := range commands {
		if attribute(entries, c, commands[i+1:]) {
			continue
		}
		answer, _ := r.Answers.To(c.Request)
		e := Entry{AskedBy: c.By, Outcome: cluster.Outcome{
			Kind: KindCommand, Result: cmp.Or(answer.Result, Asked), Why: c.Name, Request: c.Request, Started: c.At, Ended: c.At,
		}}
		if answer.Result == cluster.Failed {
			e.Reason = answer.Text
		}
		others = append(others, e)
	}
	for _, outage := range r.Outages {
		e := Entry{Code: outage.Code, Member: outage.Member, Outcome: cluster.Outcome{
			Kind: KindOutage, Result: Ended, Why: outage.Why, Started: outage.Started, Ended: outage.Ended,
		}}
		if outage.Ended.IsZero() {
			e.Result, e.Ended = Ongoing, now
		}
		others = append(others, e)
	}
	// The operations keep the record's order, whatever the clocks of their leaders said.
	for _, e := range others {
		at := len(entries)
		for at > 0 && entries[at-1].Started.After(e.Started) {
			at--
		}
		entries = slices.Insert(entries, at, e)
	}
	return entries
}

// attribute sets AskedBy on the operations that a command led to, and reports whether there are any. A request is matched
// by its ID. A new size or version is matched with the operations that lead to it, until a later command sets another.
func attribute(operations []Entry, c control.Command, later []control.Command) (found bool) {
	// The command notes its time after it has written the file, and by another clock than the leader's.
	const slack = 5 * time.Second
	supersedes := func(l control.Command) bool {
		return l.Request == "" && (l.Members == 0) == (c.Members == 0) && (l.Members != c.Members || l.Version != c.Version)
	}
	next := slices.IndexFunc(later, supersedes)
	done := false
	for i := range operations {
		op := &operations[i]
		switch {
		case c.Request != "" && op.Request != c.Request, c.Request == "" && op.Started.Before(c.At.Add(-slack)), op.AskedBy != "":
		case c.Request != "" || reaches(op.Outcome, c) && (next < 0 || op.Started.Before(later[next].At)):
			op.AskedBy, found, done = c.By, true, op.Result == cluster.Done
		case done:
			return true // if the same is needed again, someone else has asked for it
		}
	}
	return found
}

// reaches reports whether an operation that no request asked for leads to the size or the version that a command set.
func reaches(op cluster.Outcome, c control.Command) bool {
	if c.Members != 0 {
		return op.Kind == cluster.Resize && strings.Contains(op.Why+" ", fmt.Sprintf(" to %d ", c.Members))
	}
	changesVersion := op.Kind == cluster.Upgrade || op.Kind == cluster.Downgrade || op.Kind == cluster.Switchover
	return changesVersion && op.Request == "" && op.To == c.Version
}
