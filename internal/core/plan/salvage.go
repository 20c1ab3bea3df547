package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// stageSalvage has the member with the longest log turn it into a backup.
func (p *planner) stageSalvage() *Step {
	order := p.record.Salvage
	if order == nil || order.Generation != p.record.Edition().Committed {
		return p.orderSalvage()
	}
	switch donor := p.report(order.Donor); {
	case !p.present(order.Donor):
		return p.giveUp(cluster.Aborted, "%s is not heard", order.Donor)
	case donor.Salvaged != order.Backup:
		return p.working()
	case donor.SalvageProblem != "" && donor.SalvagePassing:
		return p.giveUp(cluster.Aborted, "%s", donor.SalvageProblem)
	case donor.SalvageProblem != "" && (p.op.Source.Lossless() || donor.SalvageRewound):
		return p.giveUp(cluster.Failed, "%s", donor.SalvageProblem)
	case donor.SalvageDamaged:
		return p.swapping(p.doing("going on without the data on %s: %s", order.Donor, donor.SalvageProblem), func(r *cluster.Record) {
			r.Salvage, r.Operation.Damaged = nil, append(slices.Clone(r.Operation.Damaged), order.Donor)
		})
	case donor.SalvageProblem != "":
		// Going on without it would throw away the freshest data unasked.
		return p.giveUp(cluster.Failed, `the data on %s cannot be saved (%s): mend that, or use "etcd-pilot restore"`, order.Donor, donor.SalvageProblem)
	}
	return p.advance(func(r *cluster.Record) { r.Salvage, r.Operation.Backup = nil, order.Backup })
}

func (p *planner) orderSalvage() *Step {
	donors := []cluster.Name{p.Self.Name}
	if p.op.Source.Freshest {
		donors = where(p.members(), p.holdsData)
		if slices.ContainsFunc(donors, func(name cluster.Name) bool { return p.unit(name).Tip == nil }) {
			return p.doing("finding the survivor with the longest log")
		}
		donors = where(donors, func(name cluster.Name) bool {
			return *p.unit(name).Tip != cluster.Tip{} && p.readable(name) && !slices.Contains(p.op.Damaged, name)
		})
		slices.SortStableFunc(donors, func(a, b cluster.Name) int { return p.unit(b).Tip.Compare(*p.unit(a).Tip) })
	}
	if p.op.Kind == cluster.Regroup && len(donors) < cluster.Quorum(len(p.members())) { // any majority's logs hold every commit
		return p.giveUp(cluster.Failed, "too few of the members' logs can be read to be sure of every write")
	}
	if len(donors) == 0 {
		return p.advance(func(r *cluster.Record) { r.Operation.Damaged = where(p.members(), p.holdsData) })
	}
	return p.swapping(p.working(), func(r *cluster.Record) { r.Salvage = p.salvageBy(donors[0]) })
}

// readable reports whether nothing is known against a member's files.
func (p *planner) readable(name cluster.Name) bool {
	u := p.unit(name)
	return !u.Exit.Damaged && u.Crashes < mostFailures && !p.diverged(name)
}

func (p *planner) salvageBy(donor cluster.Name) *cluster.Salvage {
	seat := *p.current.Seat(donor)
	return &cluster.Salvage{
		Donor: donor, Dir: p.current.Dir(seat), Generation: p.current.ID, Version: seat.Version,
		Backup: cluster.NewBackupName(p.Now, 0), At: p.Now, Apart: p.current.Rewound != "",
	}
}

func (p *planner) noteSalvage() *Step {
	s := p.record.Salvage
	if s == nil || s.Generation == p.record.Edition().Committed || !p.present(s.Donor) {
		return nil
	}
	switch donor := p.report(s.Donor); {
	case donor.Salvaged == s.Backup && donor.SalvageProblem == "":
		return p.swapping(p.noting("the last state of generation %d is in backup %s", s.Generation, s.Backup), func(r *cluster.Record) {
			r.Salvage, r.Previous.Backup, r.Previous.Final = nil, s.Backup, true
		})
	case donor.Salvaged == s.Backup && donor.SalvageDamaged:
		return p.swapping(p.noting("the last state of generation %d is damaged, and stays in data/%s on %s", s.Generation, s.Dir, s.Donor),
			func(r *cluster.Record) { r.Salvage = nil })
	case donor.Units[s.Dir].Content == cluster.Absent:
		return p.swapping(p.noting("the last state of generation %d has gone from %s", s.Generation, s.Donor), func(r *cluster.Record) { r.Salvage = nil })
	}
	return nil
}
