# Prometheus alert rules. They take each cluster, such as main and events, to be a job of its own.
groups:
  - name: etcd-pilot
    rules:
      # The three codes that it leaves out have the next three alerts.
      - alert: EtcdPilotCriticalProblem
        expr: max by (job, code) (etcd_pilot_problem{severity="critical", code!~"no-quorum|no-leader|backup-stale"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Writes or backups have stopped ({{ $labels.code }}); etcd-pilot status says why.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#{{ $labels.code }}
      - alert: EtcdPilotDown
        expr: |
          min by (job) (etcd_pilot_phase{phase="down"}) == 1
          or min by (job) (etcd_pilot_problem{code="no-quorum"}) unless on (job) etcd_pilot_member_healthy == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: etcd has no quorum.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#no-quorum
      # It also fires when no agent answers at all, and so has no metrics.
      - alert: EtcdPilotNoLeader
        expr: count by (job) (up) and on (job) last_over_time(etcd_pilot_leader[1d]) unless on (job) etcd_pilot_leader == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No agent leads, so nothing is backed up or repaired; check the store and the agents.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#no-leader
      - alert: EtcdPilotBackupsStopped
        expr: |
          max by (job) (etcd_pilot_problem{code="backup-stale"})
          or min by (job) (etcd_pilot_backup_proved_age_seconds or etcd_pilot_backup_age_seconds) > 3600
          unless min by (job) (etcd_pilot_backup_proved_age_seconds or etcd_pilot_backup_age_seconds)
            < 2 * max by (job) (etcd_pilot_backup_interval_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Backups are no longer being taken and verified; etcd-pilot status says why.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#backup-stale
      - alert: EtcdPilotBlocked
        expr: max by (job) (etcd_pilot_phase{phase="blocked"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cluster needs an operator; etcd-pilot status says what to do.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#runbook
      - alert: EtcdPilotDegraded
        expr: max by (job) (etcd_pilot_phase{phase="degraded"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cluster serves, but a member is missing, its data is in doubt, or backups have stopped.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#member-down
      - alert: EtcdPilotAgentDown
        expr: max by (job, instance) (up) == 0 and on (job) last_over_time(etcd_pilot_leader[1d])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent at {{ $labels.instance }} does not answer.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#an-agent-is-down-or-keeps-restarting
      # etcd outlives its agent, so nothing else may show this.
      - alert: EtcdPilotAgentRestarting
        expr: max by (job, instance) (changes(etcd_pilot_agent_start_timestamp_seconds[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: The agent at {{ $labels.instance }} has been started three times within an hour.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#an-agent-is-down-or-keeps-restarting
      - alert: EtcdPilotCertificateEnding
        expr: min by (job, certificate) (etcd_pilot_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A certificate expires within 30 days.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#{{ if eq $labels.certificate "ca" }}ca-expiring{{ else }}certificates-expiring{{ end }}
      - alert: EtcdPilotQuotaNearlyFull
        expr: max by (job) (etcd_pilot_db_size_bytes / etcd_pilot_db_quota_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A database is over 80% of its quota, at which etcd refuses writes.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#quota-nearly-full
      - alert: EtcdPilotDrillsNotPassing
        expr: |
          max by (job) (etcd_pilot_problem{code="drill-failed"})
          or time() - max by (job) (etcd_pilot_drill_timestamp_seconds) > 2 * max by (job) (etcd_pilot_drill_interval_seconds) + 1800
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Trial restores fail, or none has passed for twice drillInterval; etcd-pilot status says why.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#drill-failed
      - alert: EtcdPilotSecondStoreBehind
        expr: |
          max by (job) (etcd_pilot_problem{code="copy-failed"})
          or time() - max by (job) (etcd_pilot_copy_timestamp_seconds) > 3600
          unless time() - max by (job) (etcd_pilot_copy_timestamp_seconds) < 2 * max by (job) (etcd_pilot_backup_interval_seconds)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The second store is not being kept up to date; etcd-pilot status says why.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#copy-failed
      # It leaves out those with an alert above, those that describe how a cluster was set up, and those that end by themselves.
      - alert: EtcdPilotWarning
        expr: |
          max by (job, code) (etcd_pilot_problem{severity="warning",
            code!~"quota-nearly-full|drill-failed|copy-failed|certificates-expiring|plain-http|etcd2-mode|v2-keys-stray|journal-gap|spec-version-ignored"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The status has had the warning {{ $labels.code }} for half an hour.
          runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#{{ $labels.code }}
