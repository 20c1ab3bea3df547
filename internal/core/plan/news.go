package plan

import (
	"reflect"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// News is all that a command goes by in the published status and view, without what moves with the clock or with
// clients' writes. The leader publishes again as soon as it changes.
type News struct {
	status  *cluster.Status
	facts   facts
	masters []masterFacts
	// v2Paths are those that the survey has found keys under.
	v2Paths []string
}

type facts struct {
	edition               cluster.Edition
	desired               string
	surveyFor, plannedFor cluster.RequestID
	surveyed, fit         bool
	// A journal that has begun shows at once.
	journalOf cluster.Origin
	timeline  cluster.Timeline
}

type masterFacts struct {
	versions  cluster.Versions
	unready   string
	auth      bool
	apiServer *cluster.APIServer
}

// NewsOf returns the news in a view and its status.
func NewsOf(v *cluster.View, s *cluster.Status) *News {
	p, work := newPlanner(v), &v.Work
	survey := p.survey()
	news := &News{status: s, masters: make([]masterFacts, len(p.reports)), facts: facts{
		edition: v.Self.Saved, desired: v.Desired.Edition, surveyFor: work.SurveyFor, plannedFor: work.PlannedFor,
		surveyed: work.Survey != nil, fit: survey.Unfit(v.Self.Limits) == "",
		journalOf: work.Journal.Origin, timeline: work.Journal.Timeline,
	}}
	if len(survey.Kept)+len(survey.Others) > 0 {
		news.v2Paths = slices.Concat(sortedKeys(survey.Kept), sortedKeys(survey.Others))
	}
	for i, r := range p.reports {
		news.masters[i] = masterFacts{r.Versions, r.Unready, p.instance(r.Name).Auth, r.APIServer}
	}
	return news
}

// Equal reports whether there is nothing new since other, which may be nil.
func (n *News) Equal(other *News) bool {
	return other != nil && n.facts == other.facts && slices.Equal(n.v2Paths, other.v2Paths) &&
		slices.EqualFunc(n.masters, other.masters, sameMaster) && cluster.SameState(n.status, other.status)
}

func sameMaster(a, b masterFacts) bool {
	return slices.Equal(a.versions, b.versions) && a.unready == b.unready && a.auth == b.auth &&
		(a.apiServer == b.apiServer || reflect.DeepEqual(a.apiServer, b.apiServer))
}
