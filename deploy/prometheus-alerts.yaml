# Example alerts for a store of `muster serve`. Add this file to `rule_files` in prometheus.yml, and
# name the scrape job `muster`. No metric names a training job, so each alert gives the command that
# does.
groups:
  - name: muster
    rules:
      - alert: MusterStoreDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A store does not answer. Unless it has a standby, no job can restart.
      - alert: MusterNoActiveStore
        expr: max by (job) (muster_active) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Every store is a standby, so no job can restart. Check etcd.
      - alert: MusterNoStandby
        expr: muster_standbys == 0 and muster_active == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The active store has no standby.
      - alert: MusterJobStalled
        expr: muster_stalled_ranks > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Ranks are stalled. `muster status` names the one that holds them up.
      - alert: MusterNoProgress
        expr: muster_time_since_progress_seconds > 30 * 60
        labels: {severity: critical}
        annotations:
          summary: A job has been stalled or between attempts for 30 minutes. See `muster status`.
      - alert: MusterJobKeepsRestarting
        expr: sum without (after) (increase(muster_restarts_total{after=~"failed|hung"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: More than three attempts have failed in 30 minutes. See `muster history`.
      - alert: MusterHostExcluded
        expr: muster_excluded_hosts > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A job leaves a host out. `muster status` says which, and why.
      - alert: MusterDiskFull
        expr: muster_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: The store's disk or its etcd is full, so it refuses writes.
