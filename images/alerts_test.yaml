# For "promtool test rules": each alert fires for the job "bad", and not for the others.
# These are the thresholds and delays. The end-to-end tests evaluate the rules on real failures.
rule_files: [alerts.yaml]
tests:
  # Backups that are taken but not verified; and ones that are due only every two hours.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_backup_age_seconds{job="good"}', values: 60x60}
      - {series: 'etcd_pilot_backup_age_seconds{job="bad"}', values: 60x60}
      - {series: 'etcd_pilot_backup_proved_age_seconds{job="good"}', values: 60x60}
      - {series: 'etcd_pilot_backup_proved_age_seconds{job="bad"}', values: 3000+60x60}
      - {series: 'etcd_pilot_backup_proved_age_seconds{job="rare"}', values: 3000+60x60}
      - {series: 'etcd_pilot_backup_interval_seconds{job="rare"}', values: 7200x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotBackupsStopped
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: Backups are no longer being taken and verified; etcd-pilot status says why.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#backup-stale
  # A failure that the next try cures pages nobody.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_problem{job="good", code="backup-failed", severity="critical"}', values: _x43 1 stale}
      - {series: 'etcd_pilot_problem{job="bad", code="backup-failed", severity="critical"}', values: 1x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotCriticalProblem
        exp_alerts:
          - exp_labels: {job: bad, severity: critical, code: backup-failed}
            exp_annotations:
              summary: Writes or backups have stopped (backup-failed); etcd-pilot status says why.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#backup-failed
  # Blocked for five minutes, and for good.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_phase{job="good", phase="blocked"}', values: 0x39 1x20}
      - {series: 'etcd_pilot_phase{job="bad", phase="blocked"}', values: 1x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotBlocked
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The cluster needs an operator; etcd-pilot status says what to do.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#runbook
  # Degraded for five minutes, and for good.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_phase{job="good", phase="degraded"}', values: 0x39 1x20}
      - {series: 'etcd_pilot_phase{job="bad", phase="degraded"}', values: 1x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotDegraded
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The cluster serves, but a member is missing, its data is in doubt, or backups have stopped.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#member-down
  # One agent that is cut off; and an operation that is stuck without a quorum.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_phase{job="good", instance="a", phase="down"}', values: 1x60}
      - {series: 'etcd_pilot_phase{job="good", instance="b", phase="down"}', values: 0x60}
      - {series: 'etcd_pilot_problem{job="good", instance="a", code="no-quorum"}', values: 1x60}
      - {series: 'etcd_pilot_member_healthy{job="good", instance="b"}', values: 1x60}
      - {series: 'etcd_pilot_phase{job="bad", phase="down"}', values: 0x60}
      - {series: 'etcd_pilot_problem{job="bad", code="no-quorum"}', values: 1x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotDown
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: etcd has no quorum.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#no-quorum
  # Agents that answer, and none leads. The other jobs are another program's, and a cluster that is no longer scraped.
  - interval: 1m
    input_series:
      - {series: 'up{job="good"}', values: 1x60}
      - {series: 'up{job="bad"}', values: 1x60}
      - {series: 'up{job="other"}', values: 0x60}
      - {series: 'up{job="retired"}', values: 1x10}
      - {series: 'etcd_pilot_leader{job="good"}', values: 1x60}
      - {series: 'etcd_pilot_leader{job="bad"}', values: 0x60}
      - {series: 'etcd_pilot_leader{job="retired"}', values: 1x10}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotNoLeader
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: No agent leads, so nothing is backed up or repaired; check the store and the agents.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#no-leader
  # A year, and ten days.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_certificate_expiry_timestamp_seconds{job="good", certificate="ca"}', values: 31536000x60}
      - {series: 'etcd_pilot_certificate_expiry_timestamp_seconds{job="bad", certificate="ca"}', values: 864000x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotCertificateEnding
        exp_alerts:
          - exp_labels: {job: bad, severity: warning, certificate: ca}
            exp_annotations:
              summary: A certificate expires within 30 days.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#ca-expiring
  # 70% and 85%.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_db_size_bytes{job="good"}', values: 70x60}
      - {series: 'etcd_pilot_db_size_bytes{job="bad"}', values: 85x60}
      - {series: 'etcd_pilot_db_quota_bytes{job="good"}', values: 100x60}
      - {series: 'etcd_pilot_db_quota_bytes{job="bad"}', values: 100x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotQuotaNearlyFull
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A database is over 80% of its quota, at which etcd refuses writes.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#quota-nearly-full
  # Drills that are no longer run; and ones that are turned off.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_drill_timestamp_seconds{job="good"}', values: 0x60}
      - {series: 'etcd_pilot_drill_timestamp_seconds{job="bad"}', values: -200000x60}
      - {series: 'etcd_pilot_drill_timestamp_seconds{job="off"}', values: -200000x60}
      - {series: 'etcd_pilot_drill_interval_seconds{job="good"}', values: 86400x60}
      - {series: 'etcd_pilot_drill_interval_seconds{job="bad"}', values: 86400x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotDrillsNotPassing
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Trial restores fail, or none has passed for twice drillInterval; etcd-pilot status says why.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#drill-failed
  # A copy that hangs.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_copy_timestamp_seconds{job="good"}', values: 0+60x60}
      - {series: 'etcd_pilot_copy_timestamp_seconds{job="bad"}', values: -4000x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: EtcdPilotSecondStoreBehind
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The second store is not being kept up to date; etcd-pilot status says why.
              runbook_url: https://github.com/etcd-pilot/etcd-pilot/blob/main/docs/runbook.md#copy-failed
