package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// waypoints are the patches to pass through when no master has one of a minor: each can be downloaded and checked.
var waypoints = map[int]cluster.Version{
	2: cluster.MustVersion("3.2.24"), 3: cluster.MustVersion("3.3.17"), 4: cluster.MustVersion("3.4.16"),
	5: cluster.MustVersion("3.5.36"), 6: cluster.MustVersion("3.6.17"),
}

// floors are the patches that a minor must have reached before it is left for the next, by etcd's upgrade guides.
// The one of 3.5 fixes what would bring removed members and old learners back on 3.6.
var floors = map[int]cluster.Version{5: cluster.MustVersion("3.5.32"), 6: cluster.MustVersion("3.6.11")}

// authFloor is the floor of 3.2 while authentication is on.
var authFloor = cluster.MustVersion("3.2.31")

func (p *planner) floor(minor int) cluster.Version {
	if minor == authFloor.Minor && p.authOn() {
		return authFloor
	}
	return floors[minor]
}

// RouteDependsOnAuth reports whether authentication changes the upgrade path from a version.
// On 3.1 it shuts the agents out.
func RouteDependsOnAuth(v cluster.Version) bool { return v.AtLeast(3, 2) && !v.AtLeast(3, 5) }

func (p *planner) authOn() bool {
	return slices.ContainsFunc(p.members(), func(name cluster.Name) bool {
		u := p.instance(name)
		return u.Auth && RouteDependsOnAuth(u.Setup.Version)
	})
}

// waypoint picks the patch of a 3.x minor to pass through: the one that most members have, and of those the latest.
func (p *planner) waypoint(minor int, least cluster.Version) cluster.Version {
	best, most := waypoints[minor], 0
	if best.Compare(least) < 0 {
		best = least
	}
	for _, name := range p.members() {
		for _, v := range p.report(name).Versions {
			holders := count(p.members(), func(other cluster.Name) bool { return p.report(other).Versions.Has(v) })
			if v.Major == 3 && v.Minor == minor && v.Compare(least) >= 0 && cmp.Or(cmp.Compare(holders, most), v.Compare(best)) > 0 {
				best, most = v, holders
			}
		}
	}
	return best
}

// nextMinor picks a patch of the minor after v's: another member's, the desired one, or a waypoint. It is zero if there is none.
func (p *planner) nextMinor(v cluster.Version) cluster.Version {
	_, highest := p.current.Versions()
	for _, next := range []cluster.Version{highest, p.record.Goal.Version, p.waypoint(v.Minor+1, p.floor(v.Minor+1))} {
		if next.Major == v.Major && next.Minor == v.Minor+1 {
			return next
		}
	}
	return cluster.Version{}
}

func at(v cluster.Version, kinds ...cluster.StageKind) []cluster.Stage {
	script := stages(kinds...)
	for i := range script {
		script[i].Version = v
	}
	return script
}

// hop is the script of one rolling change of version.
func hop(to cluster.Version, between ...cluster.StageKind) []cluster.Stage {
	return at(to, slices.Concat([]cluster.StageKind{cluster.StageBackup}, between,
		[]cluster.StageKind{cluster.StageRoll, cluster.StageAgree})...)
}

// upward goes one minor at a time.
func (p *planner) upward(from, to cluster.Version) (script []cluster.Stage) {
	if to.IsV2() {
		return hop(to)
	}
	for from.Minor < to.Minor {
		next := to
		switch {
		case from.Compare(p.floor(from.Minor)) < 0:
			next = p.waypoint(from.Minor, p.floor(from.Minor))
		case from.Minor+1 < to.Minor:
			next = p.waypoint(from.Minor+1, p.floor(from.Minor+1))
		}
		if from.HasV2() && !next.HasV2() {
			script = append(script, hop(next, cluster.StageServeV2, cluster.StageClearV2, cluster.StageShedV2)...)
		} else {
			script = append(script, hop(next)...)
		}
		from = next
	}
	return script
}

// downward uses etcd's own downgrade, which reaches 3.5 and no further.
func (p *planner) downward(from, to cluster.Version) (script []cluster.Stage) {
	for minor := from.Minor - 1; minor > to.Minor; minor-- {
		script = append(script, hop(p.waypoint(minor, cluster.Version{}), cluster.StageLower)...)
	}
	return append(script, hop(to, cluster.StageLower)...)
}

var (
	afterCommit = stages(cluster.StageOpen, cluster.StageSettle, cluster.StageFinish)
	liveScript  = append(stages(cluster.StageBackup, cluster.StageBase, cluster.StageStandby,
		cluster.StageCatchUp, cluster.StageSwitch), afterCommit...)
	finalScript = append(stages(cluster.StageBackup, cluster.StageStop, cluster.StageOfflineSnapshot,
		cluster.StageBase, cluster.StageStandby, cluster.StageCommit), afterCommit...)
)

// route finds the way to a version. With move, the v2 keyspace goes into v3 even if it is not where the data is.
func (p *planner) route(to cluster.Version, move bool) (op cluster.Operation, blocker string) {
	from, _ := p.current.Versions()
	op = cluster.Operation{From: from, To: to, Requested: move}
	if to.IsV2() && minorChange(op) < 0 {
		return op, p.noWayBack(from, to)
	}
	for _, k := range kinds {
		if k.route != nil && k.route(p, &op) {
			op.Kind = k.name
			break
		}
	}
	return op, ""
}

// minorChange is positive if an operation leads to a later minor version, and negative if to an earlier one.
func minorChange(op cluster.Operation) int { return op.To.MinorOnly().Compare(op.From.MinorOnly()) }

func (p *planner) routeSwitchover(op *cluster.Operation) bool {
	survey := p.survey()
	if op.To.IsV2() || !op.From.IsV2() && !op.Requested && !survey.InV2() {
		return false
	}
	op.Why, op.Members = fmt.Sprintf("switching over from %s to %s", op.From, op.To), p.members()
	op.Stages, op.Source = finalScript, cluster.Source{Final: true, Move: cluster.MoveAll}
	if op.From.IsV2() || !survey.HasV3 && p.health(p.Self.Name).V2Index > 0 {
		op.Stages, op.Source = liveScript, cluster.Source{Live: true, Move: cluster.MoveAll}
	}
	return true
}

func (p *planner) routeDowngrade(op *cluster.Operation) bool {
	_, highest := p.current.Versions()
	switch change := minorChange(*op); {
	case change > 0, change == 0 && op.To.Compare(highest) >= 0:
		return false
	case change == 0:
		op.Stages = hop(op.To)
	case !op.To.AtLeast(3, 5):
		op.Members, op.Stages, op.Source = p.current.Names(nil), finalScript, cluster.Source{Final: true}
	case !highest.SameMinor(op.From): // an upgrade was left half done, and is undone first
		op.Stages = append(hop(op.From), p.downward(op.From, op.To)...)
	default:
		op.Stages = p.downward(op.From, op.To)
	}
	op.Why = fmt.Sprintf("downgrading from %s to %s", highest, op.To)
	return true
}

// routeUpgrade takes whatever the other two leave.
func (p *planner) routeUpgrade(op *cluster.Operation) bool {
	_, highest := p.current.Versions()
	switch {
	case minorChange(*op) == 0:
		op.Stages = hop(op.To)
	case p.authOn() && !highest.AtLeast(3, 5) && op.To.AtLeast(3, 5):
		// 3.5 writes authentication's log entries in another way, so its members cannot run beside older ones.
		op.Members, op.Stages, op.Source = p.current.Names(nil), finalScript, cluster.Source{Final: true}
	default:
		op.Stages = p.upward(op.From, op.To)
	}
	op.Why = fmt.Sprintf("upgrading from %s to %s", op.From, op.To)
	return true
}

// noWayBack explains why a cluster cannot go to an etcd2 that is older than its data.
func (p *planner) noWayBack(from, to cluster.Version) string {
	text := fmt.Sprintf(`etcd %s cannot hold the data of %s: stay with "etcd-pilot set-version %[2]s"`, to, from)
	if before := p.record.Previous; !from.IsV2() && before != nil && before.Version.IsV2() {
		text += `, or run "etcd-pilot rollback" to return to the data as it was at the switchover`
	}
	return text
}

// versions returns the versions that an operation runs.
func versions(op cluster.Operation) (needed cluster.Versions) {
	if len(op.Members) > 0 {
		return cluster.Versions{op.To}
	}
	for _, s := range op.Stages {
		if s.Kind == cluster.StageRoll {
			needed = append(needed, s.Version)
		}
	}
	return needed
}

// atVersion reports whether there is nothing to do to get to v. A downgrade that was begun and
// not finished leaves the cluster's version one lower than its members'.
func (p *planner) atVersion(v cluster.Version) bool {
	lowest, highest := p.current.Versions()
	agreed := p.health(p.Self.Name).ClusterVersion
	return lowest == v && highest == v && (!v.AtLeast(3, 6) || agreed.Minor != v.Minor-1)
}
