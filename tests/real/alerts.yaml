# For `promtool test rules`: a pipeline whose key is refused and whose queue stands, and one that is well.
rule_files: [../../infra/prometheus-rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'deile_cost_usd_total{role="pipeline", instance="ill"}', values: 0+1x30 30x150}
      - {series: 'deile_cost_usd_total{role="worker", instance="far"}', values: 0+1x180}
      - {series: 'deile_errors_total{error="auth", instance="ill"}', values: _x10 1x170}
      - {series: 'deile_paused{instance="ill"}', values: 0x180}
      - {series: 'deile_pipeline_items_queued{instance="ill"}', values: 2x180}
      - {series: 'deile_pipeline_items_in_error{instance="ill"}', values: 0x180}
      - {series: 'deile_paused{instance="well"}', values: 0x140}
      - {series: 'deile_pipeline_items_queued{instance="well"}', values: 2x140}
      - {series: 'deile_pipeline_items_in_error{instance="well"}', values: 0x140}
      - {series: 'deile_dispatch_total{instance="well"}', values: 0+1x140}
      - {series: 'deile_dispatch_failed_total{instance="well"}', values: 0x140}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="DeileCostIncident"}', value: 1}
          - {labels: '{alertname="DeileLoginRefused", instance="ill"}', value: 1}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 160m
        exp_samples:
          - {labels: '{alertname="DeileQueueStalled", instance="ill"}', value: 1}
          - {labels: '{alertname="DeilePipelineGone", instance="well"}', value: 1}
