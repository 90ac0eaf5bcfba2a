# Example alerts. They take the scrape job to be named `muster`.
groups:
  - name: muster
    rules:
      - alert: MusterDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The server does not answer. Tasks run on, and no new ones start.

      - alert: MusterRestarting
        expr: changes(muster_start_time_seconds[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: The server keeps restarting. The last line of each run's log gives the cause.

      - alert: MusterJobHeld
        expr: muster_jobs{state="held"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job is held until a person resumes it. See `muster why`.

      - alert: MusterQueueStuck
        expr: muster_tasks{state="pending"} > 0 and ignoring (state) muster_tasks{state="running"} == 0
          unless ignoring (state) sum without (state) (increase(muster_tasks_ended_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Tasks wait and none runs. See `muster why`.

      - alert: MusterNodesOut
        expr: muster_pool_nodes{state=~"quarantined|lost"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has {{ $labels.state }} nodes that have not come back.

      - alert: MusterPoolShort
        expr: muster_pool_machines_wanted > ignoring (phase) muster_pool_machines{phase="joined"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} does not get the machines that it wants.

      - alert: MusterGpuWithdrawn
        expr: muster_gpus_withdrawn > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A GPU is out of use for a hardware error. See `muster node list`.

      - alert: MusterSlowCommits
        expr: histogram_quantile(0.9, rate(muster_commit_duration_seconds_bucket[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The server's disk is slow, and every start and result waits for it.

      - alert: MusterNotificationLost
        expr: increase(muster_notifications_total{result="given_up"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A webhook was not told something. See `muster events`.
