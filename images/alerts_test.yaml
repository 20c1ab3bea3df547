# For "promtool test rules": each alert fires for the job "bad", and not for the job "good".
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_backup_age_seconds{job="good"}', values: 60x60}
      - {series: 'etcd_pilot_backup_age_seconds{job="bad"}', values: 60x60}
      - {series: 'etcd_pilot_backup_proved_age_seconds{job="good"}', values: 60x60}
      - {series: 'etcd_pilot_backup_proved_age_seconds{job="bad"}', values: 3000+60x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: EtcdPilotBackupsStopped
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: No backup has been taken and verified for an hour; etcd-pilot status says why.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_phase{job="good", phase="blocked"}', values: 0x10 1x5 0x45}
      - {series: 'etcd_pilot_phase{job="bad", phase="blocked"}', values: 1x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: EtcdPilotBlocked
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The cluster needs an operator; etcd-pilot status says what to do.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_phase{job="good", phase="degraded"}', values: 0x25 1x35}
      - {series: 'etcd_pilot_phase{job="bad", phase="degraded"}', values: 1x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: EtcdPilotDegraded
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The cluster serves, but a member is missing, its data is in doubt, or backups have stopped.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_phase{job="good", phase="down"}', values: 0x60}
      - {series: 'etcd_pilot_phase{job="bad", phase="down"}', values: 1x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: EtcdPilotDown
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: etcd has no quorum.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_leader{job="good"}', values: 1x60}
      - {series: 'etcd_pilot_leader{job="bad"}', values: 0x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: EtcdPilotNoLeader
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: No agent leads, so nothing is backed up or repaired; check the store and the agents.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_certificate_expiry_timestamp_seconds{job="good", certificate="ca"}', values: 31536000x60}
      - {series: 'etcd_pilot_certificate_expiry_timestamp_seconds{job="bad", certificate="ca"}', values: 864000x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: EtcdPilotCertificateEnding
        exp_alerts:
          - exp_labels: {job: bad, severity: warning, certificate: ca}
            exp_annotations:
              summary: A certificate expires within 30 days.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_db_size_bytes{job="good"}', values: 70x60}
      - {series: 'etcd_pilot_db_size_bytes{job="bad"}', values: 85x60}
      - {series: 'etcd_pilot_db_quota_bytes{job="good"}', values: 100x60}
      - {series: 'etcd_pilot_db_quota_bytes{job="bad"}', values: 100x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: EtcdPilotQuotaNearlyFull
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A database is over 80% of its quota, at which etcd refuses writes.
  - interval: 1m
    input_series:
      - {series: 'etcd_pilot_drill_timestamp_seconds{job="good"}', values: 0x60}
      - {series: 'etcd_pilot_drill_timestamp_seconds{job="bad"}', values: -200000x60}
      - {series: 'etcd_pilot_copy_timestamp_seconds{job="good"}', values: 0+60x60}
      - {series: 'etcd_pilot_copy_timestamp_seconds{job="bad"}', values: -4000x60}
    alert_rule_test:
      - eval_time: 30m
        alertname: EtcdPilotDrillsNotPassing
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: No trial restore has passed for two days; etcd-pilot status says why.
      - eval_time: 30m
        alertname: EtcdPilotSecondStoreBehind
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The second store is more than an hour behind; etcd-pilot status says why.
