# Prometheus alert rules. They take each cluster, such as main and events, to be a job of its own.
groups:
  - name: etcd-pilot
    rules:
      - alert: EtcdPilotBackupsStopped
        expr: min by (job) (etcd_pilot_backup_proved_age_seconds or etcd_pilot_backup_age_seconds) > 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No backup has been taken and verified for an hour; etcd-pilot status says why.
      - alert: EtcdPilotBlocked
        expr: max by (job) (etcd_pilot_phase{phase="blocked"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cluster needs an operator; etcd-pilot status says what to do.
      - alert: EtcdPilotDegraded
        expr: max by (job) (etcd_pilot_phase{phase="degraded"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cluster serves, but a member is missing, its data is in doubt, or backups have stopped.
      - alert: EtcdPilotDown
        expr: min by (job) (etcd_pilot_phase{phase="down"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: etcd has no quorum.
      - alert: EtcdPilotNoLeader
        expr: sum by (job) (etcd_pilot_leader) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No agent leads, so nothing is backed up or repaired; check the store and the agents.
      - alert: EtcdPilotCertificateEnding
        expr: min by (job, certificate) (etcd_pilot_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A certificate expires within 30 days.
      - alert: EtcdPilotQuotaNearlyFull
        expr: max by (job) (etcd_pilot_db_size_bytes / etcd_pilot_db_quota_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A database is over 80% of its quota, at which etcd refuses writes.
      - alert: EtcdPilotDrillsNotPassing
        expr: time() - max by (job) (etcd_pilot_drill_timestamp_seconds) > 2 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No trial restore has passed for two days; etcd-pilot status says why.
      - alert: EtcdPilotSecondStoreBehind
        expr: time() - max by (job) (etcd_pilot_copy_timestamp_seconds) > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The second store is more than an hour behind; etcd-pilot status says why.
