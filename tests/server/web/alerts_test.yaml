# For `promtool test rules`. The store is healthy for an hour, and then everything goes wrong.
rule_files: [../../../deploy/prometheus-alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="muster"}', values: 1x60 0x60}
      - {series: muster_stalled_ranks, values: 0x57 8 8 0 8x60}
      - {series: muster_time_since_progress_seconds, values: 0x60 0+60x60}
      - {series: 'muster_restarts_total{after="failed"}', values: 0x30 1x29 1+1x60}
      - {series: 'muster_restarts_total{after="resized"}', values: 0+1x120}
      - {series: muster_excluded_hosts, values: 0x60 1x60}
      - {series: muster_disk_full, values: 0x60 1x60}
      - {series: 'muster_active{job="a"}', values: 1x60 0x60}
      - {series: 'muster_active{job="a",instance="standby"}', values: 0x120}
      - {series: 'muster_active{job="b"}', values: 1x120}
      - {series: 'muster_standbys{job="b"}', values: 1x60 0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples: [{labels: "{}", value: 8}]
