package monitor

import (
	"cmp"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// emit reports one sample of a metric, with a value for each of its labels.
type emit func(value float64, labels ...string)

type metric struct {
	name, help string
	labels     []string
	read       func(*Monitor, *Snapshot, emit)
}

func zeroOrOne(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func emitTime(t time.Time, e emit, labels ...string) {
	if !t.IsZero() {
		e(float64(t.UnixMilli())/1000, labels...)
	}
}

func emitDuration(d time.Duration, e emit) {
	if d > 0 {
		e(d.Seconds())
	}
}

func lastBackup(read func(*cluster.BackupStatus, emit)) func(*Monitor, *Snapshot, emit) {
	return func(_ *Monitor, s *Snapshot, e emit) {
		if s.Status.LastBackup != nil {
			read(s.Status.LastBackup, e)
		}
	}
}

func lastOutcomes(read func(cluster.Outcome, emit)) func(*Monitor, *Snapshot, emit) {
	return func(_ *Monitor, s *Snapshot, e emit) {
		last := map[cluster.OperationKind]cluster.Outcome{}
		for _, o := range s.History {
			last[o.Kind] = o
		}
		for _, o := range last {
			read(o, e)
		}
	}
}

// Outside programs depend on these names and labels. One that ends in _total is a counter.
var metrics = []metric{
	{"phase", "1 for the cluster's phase, 0 for the others.", []string{"phase"}, func(_ *Monitor, s *Snapshot, e emit) {
		for _, phase := range cluster.Phases {
			e(zeroOrOne(s.Status.Phase == phase), string(phase))
		}
	}},
	{"leader", "1 on the agent that leads.", nil, func(_ *Monitor, s *Snapshot, e emit) { e(zeroOrOne(s.Leading)) }},
	{"has_leader", "1 if this agent leads, or can reach the leader.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { e(zeroOrOne(!s.Status.Stale)) }},
	{"paused", "1 while no operation may start.", nil, func(_ *Monitor, s *Snapshot, e emit) { e(zeroOrOne(s.Status.Paused)) }},
	{"generation", "The committed generation.", nil, func(_ *Monitor, s *Snapshot, e emit) { e(float64(s.Status.Generation)) }},
	{"version_info", "Always 1: the lowest etcd version running, the desired version, and the keyspace with the data.",
		[]string{"version", "desired_version", "api"},
		func(_ *Monitor, s *Snapshot, e emit) {
			e(1, s.Status.Version.String(), s.Status.DesiredVersion.String(), string(s.Status.API))
		}},
	{"member_healthy", "1 for each member that answers a linearizable read.", []string{"member", "version"},
		func(_ *Monitor, s *Snapshot, e emit) {
			for _, m := range s.Status.Members {
				e(zeroOrOne(m.Healthy), string(m.Name), m.Version.String())
			}
		}},
	{"member_raft_leader", "1 for the member that leads raft, 0 for the others.", []string{"member"},
		func(_ *Monitor, s *Snapshot, e emit) {
			for _, m := range s.Status.Members {
				e(zeroOrOne(m.RaftLeader), string(m.Name))
			}
		}},
	{"member_lag_entries", "How many entries of raft's log each member has yet to apply. It is missing on etcd2.", []string{"member"},
		func(_ *Monitor, s *Snapshot, e emit) {
			for _, m := range s.Status.Members {
				if m.Lag != nil {
					e(float64(*m.Lag), string(m.Name))
				}
			}
		}},
	{"problem", "Always 1, for each problem in the status. The member is empty for one of the whole cluster.",
		[]string{"code", "severity", "member"},
		func(_ *Monitor, s *Snapshot, e emit) {
			seen := map[cluster.Problem]bool{} // the same labels twice would fail the whole scrape
			for _, p := range s.Status.Problems {
				p.Text = ""
				if !seen[p] {
					e(1, string(p.Code), string(p.Severity), string(p.Member))
				}
				seen[p] = true
			}
		}},
	{"warnings", "The number of warnings in the status.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { e(float64(len(s.Status.Warnings))) }},
	{"backup_age_seconds", "The age of the newest backup.", nil,
		lastBackup(func(b *cluster.BackupStatus, e emit) { e(time.Since(b.Time).Seconds()) })},
	{"backup_interval_seconds", "How often a backup is due.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { emitDuration(s.Settings.BackupInterval, e) }},
	{"backup_size_bytes", "The size of the newest backup in the store.", nil,
		lastBackup(func(b *cluster.BackupStatus, e emit) { e(float64(b.Size)) })},
	{"backup_proved_age_seconds", "The time since a backup was last verified, by reading it back and opening it.", nil,
		func(_ *Monitor, s *Snapshot, e emit) {
			if !s.Status.LastVerified.IsZero() {
				e(time.Since(s.Status.LastVerified).Seconds())
			}
		}},
	{"backup_failures_total", "Backups that this agent failed to take or verify.", nil,
		func(m *Monitor, _ *Snapshot, e emit) { e(float64(m.backupFailures.Load())) }},
	{"restorable_timestamp_seconds", "The latest time that can be restored to, from the journal or else from a backup.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { emitTime(s.Status.RestorableTo, e) }},
	{"journal_timestamp_seconds", "The latest time that the journal covers.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { emitTime(s.Status.JournalThrough, e) }},
	{"copy_timestamp_seconds", "The latest time whose data the second store has.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { emitTime(s.Status.CopiedThrough, e) }},
	{"drill_timestamp_seconds", "When a trial restore last gave the same data as the live cluster.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { emitTime(s.Status.LastDrill.Passed, e) }},
	{"drill_interval_seconds", "How often a trial restore is due. It is missing if they are turned off.", nil,
		func(_ *Monitor, s *Snapshot, e emit) {
			emitDuration(cmp.Or(s.Settings.DrillInterval, cluster.DefaultDrillInterval), e)
		}},
	{"drill_duration_seconds", "How long that trial restore took, with the comparison.", nil,
		func(_ *Monitor, s *Snapshot, e emit) {
			if drill := s.Status.LastDrill; !drill.Passed.IsZero() {
				e(float64(drill.TookMs) / 1000)
			}
		}},
	{"operation_duration_seconds", "How long the last operation of each kind took.", []string{"kind", "result"},
		lastOutcomes(func(o cluster.Outcome, e emit) { e(o.Ended.Sub(o.Started).Seconds(), string(o.Kind), string(o.Result)) })},
	{"write_gap_seconds", "The write gap of the last operation of each kind that had one.", []string{"kind"},
		lastOutcomes(func(o cluster.Outcome, e emit) {
			if o.WriteGapMs > 0 {
				e(float64(o.WriteGapMs)/1000, string(o.Kind))
			}
		})},
	{"certificate_expiry_timestamp_seconds", `The earliest expiry of this member's "leaf" certificates, and of its "ca" ones.`,
		[]string{"certificate"},
		func(_ *Monitor, s *Snapshot, e emit) {
			emitTime(s.Certificates.LeafExpiry, e, "leaf")
			emitTime(s.Certificates.CAExpiry, e, "ca")
		}},
	{"db_size_bytes", "The size of this member's v3 database.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { e(float64(s.Own.Health.DBBytes)) }},
	{"db_quota_bytes", "The size at which this member refuses writes.", nil,
		func(_ *Monitor, s *Snapshot, e emit) { e(float64(s.Quota)) }},
	{"disk_sync_seconds", "A time within which 99% of the syncs of this member's log ended, in the last minute that had any.", nil,
		func(_ *Monitor, s *Snapshot, e emit) {
			emitDuration(time.Duration(s.Own.Health.SyncMicros)*time.Microsecond, e)
		}},
	{"agent_start_timestamp_seconds", "When this agent was started, or last started again by its supervisor.", nil,
		func(m *Monitor, _ *Snapshot, e emit) { emitTime(m.started, e) }},
	{"store_requests_total", "This agent's calls to the store.", nil,
		func(m *Monitor, _ *Snapshot, e emit) { e(float64(m.storeRequests.Load())) }},
	{"store_errors_total", "This agent's calls to the store that got no answer, or were refused.", nil,
		func(m *Monitor, _ *Snapshot, e emit) { e(float64(m.storeErrors.Load())) }},
	{"dns_errors_total", "Failures to update the hosts file or Route53.", nil,
		func(m *Monitor, _ *Snapshot, e emit) { e(float64(m.dnsErrors.Load())) }},
}

const prefix = "etcd_pilot_"

// Reference returns each metric's name, labels and meaning.
func Reference() (rows [][3]string) {
	for _, m := range metrics {
		rows = append(rows, [3]string{prefix + m.name, strings.Join(m.labels, ", "), m.help})
	}
	return rows
}

type collector struct{ *Monitor }

// Describe sends nothing. That makes this an unchecked collector, whose metrics may come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := c.latest.Load()
	for _, m := range metrics {
		desc, kind := prometheus.NewDesc(prefix+m.name, m.help, m.labels, nil), prometheus.GaugeValue
		if strings.HasSuffix(m.name, "_total") {
			kind = prometheus.CounterValue
		}
		m.read(c.Monitor, s, func(value float64, labels ...string) {
			if sample, err := prometheus.NewConstMetric(desc, kind, value, labels...); err == nil {
				out <- sample
			}
		})
	}
}
