# Scrape all the processes of one namespace in one job, whose name begins with "dueline".
groups:
  - name: dueline
    rules:
      - alert: DuelineNoAgent
        expr: |
          count by (job) (up{job=~"dueline.*"})
            unless sum by (job) (dueline_partitions{condition="running"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No scheduler agent is running a partition, so no task fires.
          runbook: docs/runbook.md#duelinenoagent

      - alert: DuelinePartitionsNotRunning
        expr: |
          max by (job) (dueline_layout_partitions) - sum by (job) (dueline_partitions{condition="running"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions with no running agent: {{ $value }}. Their tasks do not fire."
          runbook: docs/runbook.md#duelinepartitionsnotrunning

      - alert: DuelineNoStandby
        expr: sum by (job) (dueline_partitions_without_standby) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Partitions with no standby that is ready: {{ $value }}. A failover there would wait for a restore."
          runbook: docs/runbook.md#duelinenostandby

      - alert: DuelineCommandLag
        expr: max by (job) (dueline_command_lag_seconds) > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An agent is {{ $value | humanizeDuration }} behind its commands, and its tasks are as late.
          runbook: docs/runbook.md#duelinecommandlag

      - alert: DuelineQueueBehind
        expr: |
          max by (job, queue) (dueline_oldest_due_seconds) > 60
            unless max by (job, queue) (dueline_queue_paused) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A due task of {{ $labels.queue }} has waited {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#duelinequeuebehind

      - alert: DuelineNoWorker
        expr: max by (job, queue) (dueline_queue_concern{kind="no_worker"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No live worker serves {{ $labels.queue }}, or has a handler that its due tasks need.
          runbook: docs/runbook.md#duelinenoworker

      - alert: DuelineTasksExpiring
        expr: max by (job, queue) (dueline_queue_concern{kind="expiring"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Tasks of {{ $labels.queue }} expire before they start.
          runbook: docs/runbook.md#duelinetasksexpiring

      - alert: DuelineTasksLate
        expr: |
          histogram_quantile(0.99, sum by (job, queue, le) (rate(dueline_lateness_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the runs of {{ $labels.queue }} start more than 10 s late.
          runbook: docs/runbook.md#duelinetaskslate

      - alert: DuelineQueuePaused
        expr: |
          sum by (job, queue) (dueline_tasks{condition="due"}) > 0
            and max by (job, queue) (dueline_queue_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has been paused for an hour with tasks due."
          runbook: docs/runbook.md#duelinequeuepaused

      - alert: DuelineLeasesReaped
        expr: sum by (job, queue) (increase(dueline_reaped_leases_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Leases of {{ $labels.queue }} have lapsed, so their code may run twice.
          runbook: docs/runbook.md#duelineleasesreaped

      - alert: DuelineRunsFailed
        expr: sum by (job, queue) (increase(dueline_failed_runs_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runs of {{ $labels.queue }} have failed for good.
          runbook: docs/runbook.md#duelinerunsfailed

      - alert: DuelineHandlersCrashing
        expr: sum by (job, instance) (increase(dueline_worker_process_deaths_total[10m])) > 2
        labels: {severity: warning}
        annotations:
          summary: The processes that run handlers keep dying on {{ $labels.instance }}.
          runbook: docs/runbook.md#duelinehandlerscrashing

      - alert: DuelineTransactionsFailing
        expr: sum by (job, instance) (increase(dueline_transactions_total{outcome!="committed"}[10m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Transactions keep failing on {{ $labels.instance }}.
          runbook: docs/runbook.md#duelinetransactionsfailing

      - alert: DuelineCommandsRefused
        expr: |
          sum by (job, outcome) (increase(dueline_commands_total{outcome=~"invalid|too_large|forbidden"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Commands are being refused as {{ $labels.outcome }}.
          runbook: docs/runbook.md#duelinecommandsrefused

      - alert: DuelineCommandsForwarded
        expr: sum by (job) (rate(dueline_forwarded_commands_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A producer writes commands to the wrong partitions.
          runbook: docs/runbook.md#duelinecommandsforwarded

      - alert: DuelineHistoryStopped
        expr: max by (job) (dueline_history_stopped) > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: History is not running, so lists and charts are out of date.
          runbook: docs/runbook.md#duelinehistorystopped

      - alert: DuelineHistoryBehind
        expr: max by (job) (dueline_history_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: History is {{ $value | humanizeDuration }} behind.
          runbook: docs/runbook.md#duelinehistorybehind

      - alert: DuelineHistoryIncomplete
        expr: max by (job) (dueline_history_gaps_total) > 0
        labels: {severity: warning}
        annotations:
          summary: Events expired before history had read them.
          runbook: docs/runbook.md#duelinehistoryincomplete

      - alert: DuelineGatewayErrors
        expr: |
          sum by (job) (rate(dueline_gateway_request_seconds_count{status=~"5.."}[5m]))
            / sum by (job) (rate(dueline_gateway_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the gateways' requests fail."
          runbook: docs/runbook.md#duelinegatewayerrors

      - alert: DuelineProcessDown
        expr: up{job=~"dueline.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/runbook.md#duelineprocessdown
