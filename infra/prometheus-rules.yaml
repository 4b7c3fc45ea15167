# A remote worker's costs and dispatches are counted there and by its pipeline, so sums take the pipeline's only.
groups:
  - name: deile
    rules:
      - alert: DeileCostIncident
        expr: sum(increase(deile_cost_usd_total{role="pipeline"}[1h])) > 10
        labels: {severity: critical}
        annotations:
          summary: More than $10 was spent in an hour. `deile pause` stops it.
      - alert: DeilePipelineGone
        expr: max_over_time(deile_paused[1h]) unless deile_paused
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A pipeline has stopped giving metrics.
      - alert: DeilePipelineTroubled
        expr: deile_pipeline_troubled == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A pipeline starts no work. `deile pipeline status` says why.
      - alert: DeileLoginRefused
        expr: deile_errors_total{error="auth"} unless deile_errors_total{error="auth"} == deile_errors_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: A key or a login was refused in the last hour. See `deile workers`.
      - alert: DeileQueueStalled
        expr: >-
          deile_pipeline_items_queued + deile_pipeline_items_in_error > 0 and deile_paused == 0
          unless on (job, instance) increase(deile_dispatch_total[1h]) > increase(deile_dispatch_failed_total[1h])
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Items are queued, and no dispatch has succeeded for an hour or more.
      - alert: DeileDispatchesFail
        expr: >-
          sum by (worker) (increase(deile_dispatch_failed_total{role="pipeline"}[1h])) > 3
          > sum by (worker) (increase(deile_dispatch_total{role="pipeline"}[1h])) / 2
        labels: {severity: warning}
        annotations:
          summary: Most dispatches to {{ $labels.worker }} fail.
      - alert: DeileToolBursts
        expr: sum by (worker) (increase(deile_dispatch_tool_burst_total{role="pipeline"}[1h])) > 40
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} made over a thousand tool calls in an hour, and may be going round in circles."
