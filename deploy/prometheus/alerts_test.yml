# promtool test rules alerts_test.yml: each alert is quiet at first, and then fires.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="muster"}', values: 1x5 0x10}
    alert_rule_test:
      - {alertname: MusterDown, eval_time: 7m}
      - alertname: MusterDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: muster}
            exp_annotations: {summary: "The server does not answer. Tasks run on, and no new ones start."}
  - interval: 1m
    input_series:
      - {series: 'muster_start_time_seconds', values: 1x5 2x5 3x5 4x5}
    alert_rule_test:
      - {alertname: MusterRestarting, eval_time: 15m}
      - alertname: MusterRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The server keeps restarting. The last line of each run's log gives the cause."}
  - interval: 1m
    input_series:
      - {series: 'muster_jobs{state="held"}', values: 0x5 1x10}
    alert_rule_test:
      - {alertname: MusterJobHeld, eval_time: 8m}
      - alertname: MusterJobHeld
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, state: held}
            exp_annotations: {summary: "A job is held until a person resumes it. See `muster why`."}
  - interval: 1m
    input_series:
      - {series: 'muster_tasks{state="pending"}', values: 9x90}
      - {series: 'muster_tasks{state="running"}', values: 0x90}
      - {series: 'muster_tasks_ended_total{state="succeeded"}', values: 0+100x40 4000x50}
    alert_rule_test:
      - {alertname: MusterQueueStuck, eval_time: 40m}
      - alertname: MusterQueueStuck
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, state: pending}
            exp_annotations: {summary: "Tasks wait and none runs. See `muster why`."}
  - interval: 1m
    input_series:
      - {series: 'muster_pool_nodes{pool="lab",state="quarantined"}', values: 1x10 0 1x20}
    alert_rule_test:
      - {alertname: MusterNodesOut, eval_time: 20m}
      - alertname: MusterNodesOut
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: lab, state: quarantined}
            exp_annotations: {summary: "Pool lab has quarantined nodes that have not come back."}
  - interval: 1m
    input_series:
      - {series: 'muster_pool_machines_wanted{pool="spot"}', values: 8x80}
      - {series: 'muster_pool_machines{phase="joined",pool="spot"}', values: 8x40 3x40}
    alert_rule_test:
      - {alertname: MusterPoolShort, eval_time: 40m}
      - alertname: MusterPoolShort
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning, pool: spot}
            exp_annotations: {summary: "Pool spot does not get the machines that it wants."}
  - interval: 1m
    input_series:
      - {series: 'muster_gpus_withdrawn', values: 0x20 1x20}
    alert_rule_test:
      - {alertname: MusterGpuWithdrawn, eval_time: 30m}
      - alertname: MusterGpuWithdrawn
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A GPU is out of use for a hardware error. See `muster node list`."}
  - interval: 1m
    input_series:
      - {series: 'muster_commit_duration_seconds_bucket{le="1"}', values: 0+10x30 300x30}
      - {series: 'muster_commit_duration_seconds_bucket{le="3"}', values: 0+10x60}
      - {series: 'muster_commit_duration_seconds_bucket{le="+Inf"}', values: 0+10x60}
    alert_rule_test:
      - {alertname: MusterSlowCommits, eval_time: 30m}
      - alertname: MusterSlowCommits
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The server's disk is slow, and every start and result waits for it."}
  - interval: 1m
    input_series:
      - {series: 'muster_notifications_total{result="given_up"}', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: MusterNotificationLost, eval_time: 10m}
      - alertname: MusterNotificationLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, result: given_up}
            exp_annotations: {summary: "A webhook was not told something. See `muster events`."}
