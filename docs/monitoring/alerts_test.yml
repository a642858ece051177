# Unit tests of alerts.yml: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a workflow fails over 5% of its runs, over all partitions and without the cancelled ones
    interval: 1m
    input_series:
      - {series: 'up{job="rp-dag",instance="a"}', values: 1x60}
      - {series: 'up{job="rp-dag",instance="b"}', values: 1x60}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="pay",status="done"}', values: 0+94x60}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="pay",status="cancelled"}', values: 0+900x60}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="b",workflow="pay",status="failed"}', values: 0+6x30 180x30}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="ship",status="done"}', values: 0+96x60}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="b",workflow="ship",status="failed"}', values: 0+4x60}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="idle",status="done"}', values: 0x60}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="idle",status="failed"}', values: 0x60}
    alert_rule_test:
      - eval_time: 25m
        alertname: RpDagWorkflowFailing
        exp_alerts:
          - exp_labels: {severity: warning, workflow: pay}
            exp_annotations: {summary: 6% of the runs of pay failed in 15 minutes}
      - {eval_time: 50m, alertname: RpDagWorkflowFailing, exp_alerts: []}

  - name: the only run of a new workflow fails between two scrapes
    interval: 1m
    input_series:
      - {series: 'up{job="rp-dag",instance="a"}', values: 1x60}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="nightly",status="done"}', values: _x20 0x40}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="nightly",status="failed"}', values: _x20 1x40}
    alert_rule_test:
      - eval_time: 24m
        alertname: RpDagWorkflowFailing
        exp_alerts:
          - exp_labels: {severity: warning, workflow: nightly}
            exp_annotations: {summary: 100% of the runs of nightly failed in 15 minutes}
      - {eval_time: 40m, alertname: RpDagWorkflowFailing, exp_alerts: []}

  - name: old failures raise nothing when Prometheus first sees a worker, or when that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="rp-dag",instance="a"}', values: 1x60}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="pay",status="done"}', values: 10+1x30 0+1x29}
      - {series: 'rpdag_runs_total{job="rp-dag",instance="a",workflow="pay",status="failed"}', values: 500x30 0x29}
    alert_rule_test:
      - {eval_time: 10m, alertname: RpDagWorkflowFailing, exp_alerts: []}
      - {eval_time: 40m, alertname: RpDagWorkflowFailing, exp_alerts: []}

  - name: a workflow slows down, unless it is still quick or has few runs
    interval: 1m
    input_series:
      - {series: 'rpdag_run_duration_seconds_count{workflow="pay"}', values: 0+1x180}
      - {series: 'rpdag_run_duration_seconds_sum{workflow="pay"}', values: 0+2x120 250+10x59}
      - {series: 'rpdag_run_duration_seconds_count{workflow="quick"}', values: 0+1x180}
      - {series: 'rpdag_run_duration_seconds_sum{workflow="quick"}', values: 0+0.01x120 1.7+0.5x59}
      - {series: 'rpdag_run_duration_seconds_count{workflow="rare"}', values: 0+0.1x180}
      - {series: 'rpdag_run_duration_seconds_sum{workflow="rare"}', values: 0+2x120 250+10x59}
    alert_rule_test:
      - {eval_time: 2h, alertname: RpDagWorkflowSlow, exp_alerts: []}
      - eval_time: 170m
        alertname: RpDagWorkflowSlow
        exp_alerts:
          - exp_labels: {severity: warning, workflow: pay}
            exp_annotations: {summary: "Runs of pay take 10s, over three times the usual"}

  - name: names that keep overflowing, and dropped traces
    interval: 1m
    input_series:
      - {series: 'rpdag_runs_total{workflow="(other)",status="done"}', values: 0+1x90}
      - {series: 'rpdag_otlp_dropped_traces_total{instance="a",reason="not_taken"}', values: 0x10 7x80}
      - {series: 'rpdag_otlp_dropped_traces_total{instance="a",reason="removed"}', values: 0x90}
    alert_rule_test:
      - {eval_time: 30m, alertname: RpDagTooManyWorkflows, exp_alerts: []}
      - eval_time: 70m
        alertname: RpDagTooManyWorkflows
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Some workflows have no metrics of their own}
      - eval_time: 15m
        alertname: RpDagTracesDropped
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: not_taken}
            exp_annotations: {summary: "Traces of a do not reach the collector: not_taken"}
      - {eval_time: 40m, alertname: RpDagTracesDropped, exp_alerts: []}

  - name: a problem that lasts
    interval: 1m
    input_series:
      - {series: 'rpdag_problem_age_seconds{instance="a",part="valkey",code="valkey_full"}', values: 0+60x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: RpDagProblem, exp_alerts: []}
      - eval_time: 3m
        alertname: RpDagProblem
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, part: valkey, code: valkey_full}
            exp_annotations: {summary: a has had the problem valkey_full for 3m 0s}

  - name: a worker that nobody scrapes
    alert_rule_test:
      - eval_time: 5m
        alertname: RpDagDown
        exp_alerts:
          - exp_labels: {severity: critical, job: rp-dag}
            exp_annotations: {summary: "The worker  does not answer"}

  - name: a stream loses messages in any one of three ways
    interval: 1m
    input_series:
      - {series: 'rpdag_stream_trimmed_messages_total{stream="DAG_LOG"}', values: 0x30}
      - {series: 'rpdag_stream_rewinds_total{stream="DAG_LOG"}', values: 0x10 1x20}
      - {series: 'rpdag_stream_recreations_total{stream="DAG_LOG"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: RpDagStreamLostMessages, exp_alerts: []}
      - eval_time: 15m
        alertname: RpDagStreamLostMessages
        exp_alerts:
          - exp_labels: {severity: critical, stream: DAG_LOG}
            exp_annotations: {summary: "DAG_LOG was trimmed, rewound or re-created"}
