package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// RequestID is chosen by whoever asks.
type RequestID string

// RequestKind says what is asked for.
type RequestKind string

// The requests.
const (
	// AskRefresh asks only for a fresh status, and gets no answer.
	AskRefresh RequestKind = "refresh"
	// AskSurvey is AskRefresh, with a fresh look at the v2 keyspace.
	AskSurvey     RequestKind = "survey"
	AskBackup     RequestKind = "backup"
	AskPause      RequestKind = "pause"
	AskResume     RequestKind = "resume"
	AskRetry      RequestKind = "retry"
	AskSwitchover RequestKind = "switchover"
	AskRestore    RequestKind = "restore"
	AskRollback   RequestKind = "rollback"
	AskRecover    RequestKind = "recover"
	// AskAccept is the operator's consent to go on with what has come back from an older copy.
	AskAccept        RequestKind = "accept"
	AskMemberRestart RequestKind = "member-restart"
	AskMemberRebuild RequestKind = "member-rebuild"
	AskMemberRemove  RequestKind = "member-remove"
	AskEject         RequestKind = "eject"
	// AskRehearsal changes nothing, and is answered in the published view.
	AskRehearsal RequestKind = "rehearsal"
	// AskRotateCAs and AskEnableTLS each take the next step of their change.
	AskRotateCAs RequestKind = "pki-rotate"
	AskEnableTLS RequestKind = "tls-enable"
	// AskCalicoPlan changes nothing, and is answered in a file of its own.
	AskCalicoPlan     RequestKind = "calico-plan"
	AskCalicoConvert  RequestKind = "calico-convert"
	AskCalicoComplete RequestKind = "calico-complete"
	AskCalicoAbort    RequestKind = "calico-abort"
	AskMoveV2         RequestKind = "v2-move"
	AskDropV2         RequestKind = "v2-drop"
	// AskUndeletePlan changes nothing, and is answered in a file of its own.
	AskUndeletePlan RequestKind = "undelete-plan"
	AskUndelete     RequestKind = "undelete"
)

// requestKinds are all of the above.
var requestKinds = []RequestKind{
	AskRefresh, AskSurvey, AskBackup, AskPause, AskResume, AskRetry, AskSwitchover, AskRestore, AskRollback, AskRecover, AskAccept,
	AskMemberRestart, AskMemberRebuild, AskMemberRemove, AskEject, AskRehearsal,
	AskRotateCAs, AskEnableTLS,
	AskCalicoPlan, AskCalicoConvert, AskCalicoComplete, AskCalicoAbort, AskMoveV2, AskDropV2, AskUndeletePlan, AskUndelete,
}

// RequestLife is how long a request stays good. One that no leader took in that time is more likely forgotten than wanted.
const RequestLife = time.Hour

// Request is pilot/request.json: one thing that an operator asks of the leader.
type Request struct {
	Format int         `json:"format"`
	ID     RequestID   `json:"id"`
	Kind   RequestKind `json:"kind"`
	At     time.Time   `json:"at"`
	// A restore has Backup or ToTime.
	Backup BackupName `json:"backup,omitempty"`
	ToTime time.Time  `json:"toTime,omitzero"`
	// Generation is the one that the operator confirmed: that a rollback returns to, or that a restore or a recovery ends.
	Generation GenerationID `json:"generation,omitempty"`
	// Gone is the operator's promise that these masters' etcd will not run again.
	Gone []Name `json:"gone,omitempty"`
	// Member is sent only with the requests about one, and Version only with that for a rehearsal.
	Member  Name    `json:"member,omitempty"`
	Version Version `json:"version,omitzero"`
	// Trust is sent only with the requests that change whom the members trust.
	Trust TrustOptions `json:"trust,omitzero"`
	// Prefix is the part of the v2 keyspace to move or drop.
	Prefix string        `json:"prefix,omitempty"`
	Calico CalicoOptions `json:"calico,omitzero"`
	// Undelete is sent only with the two kinds of request that are about one.
	Undelete UndeleteOptions `json:"undelete,omitzero"`
	// Unread says which part of it a reader did not understand. It is stored, because writing it again drops that part.
	Unread string `json:"unread,omitempty"`
}

// UnmarshalJSON notes an unknown field or a value that cannot be read, and keeps enough to answer the request.
func (r *Request) UnmarshalJSON(raw []byte) error {
	type plain Request
	var whole plain
	strict := json.NewDecoder(bytes.NewReader(raw))
	strict.DisallowUnknownFields()
	unread := strict.Decode(&whole)
	if unread == nil {
		*r = Request(whole)
		return nil
	}
	var head struct {
		Format int
		ID     RequestID
		Kind   RequestKind
		At     time.Time
	}
	err := json.Unmarshal(raw, &head)
	*r = Request{Format: head.Format, ID: head.ID, Kind: head.Kind, At: head.At, Unread: fmt.Sprintf("%.200s", unread)}
	return err
}

// NotUnderstood says why this release must refuse a request, or returns "".
func (r Request) NotUnderstood() string {
	switch {
	case r.Format > Format:
		return "it is in a newer format than the leader knows: upgrade the agents"
	case !slices.Contains(requestKinds, r.Kind):
		return fmt.Sprintf("the leader does not know the kind %s: upgrade the agents", Quote(string(r.Kind)))
	case r.Unread != "":
		return fmt.Sprintf("the leader cannot read all of it (%s): upgrade the agents, and ask again", Quote(r.Unread))
	default:
		return ""
	}
}

// Answerable reports whether a request is one that the leader takes into the record.
func (r Request) Answerable() bool {
	return r.ID != "" && !slices.Contains([]RequestKind{AskRefresh, AskSurvey, AskCalicoPlan, AskUndeletePlan, AskRehearsal}, r.Kind)
}

// CalicoOptions are the flags of a conversion. The backup to convert, if any, is the request's.
type CalicoOptions struct {
	SkipUnreadable bool `json:"skipUnreadable,omitempty"`
	// Replace deletes what v3 holds under /calico.
	Replace bool `json:"replace,omitempty"`
	// Drain is how long address allocations in flight get to finish.
	Drain time.Duration `json:"drain,omitempty"`
}

// Answer is the leader's reply to a request.
type Answer struct {
	ID   RequestID   `json:"id"`
	Kind RequestKind `json:"kind"`
	// Result is empty while the work goes on.
	Result Result `json:"result,omitempty"`
	Text   string `json:"text,omitempty"`
}

// Answers are the latest few, oldest first.
type Answers []Answer

// To returns the answer to a request.
func (as Answers) To(id RequestID) (Answer, bool) {
	if i := slices.IndexFunc(as, func(a Answer) bool { return a.ID == id }); i >= 0 {
		return as[i], true
	}
	return Answer{}, false
}

// With adds an answer, or replaces the one to the same request.
func (as Answers) With(answer Answer) Answers {
	const most = 30
	as = slices.Clone(as)
	if i := slices.IndexFunc(as, func(a Answer) bool { return a.ID == answer.ID }); i >= 0 {
		as[i] = answer
		return as
	}
	if i := slices.IndexFunc(as, func(a Answer) bool { return a.Result != "" }); len(as) >= most && i >= 0 {
		as = slices.Delete(as, i, i+1)
	}
	return append(as, answer)
}
