# For `promtool test rules`. Each case lists all the alerts that fire in it.
rule_files: [../../plugins/alerts.yml]
tests:
  - name: a healthy site
    interval: 1m
    input_series:
      - {series: spredict_service_up, values: 1x60}
      - {series: spredict_service_listening, values: 1x60}
      - {series: 'spredict_faults{part="guard"}', values: 0x60}
      - {series: spredict_timeouts_total, values: 3x60}
      - {series: spredict_unprotected_tightening, values: 0x60}
      - {series: 'spredict_answers_total{result="failed"}', values: 0+1x60}
      - {series: 'spredict_answers_total{result="predicted"}', values: 0+50x60}
      - {series: 'spredict_answer_seconds_bucket{le="0.005"}', values: 0+50x60}
      - {series: 'spredict_answer_seconds_bucket{le="+Inf"}', values: 0+51x60}
      - {series: spredict_metrics_timestamp_seconds, values: 0+60x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 1h, exp_samples: []}
  - name: a dead service raises one alert
    interval: 1m
    input_series:
      - {series: spredict_service_up, values: 0x60}
      - {series: spredict_service_listening, values: 0x60}
      - {series: 'spredict_faults{part="service"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="SpredictDown"}', value: 1}
  - name: every other fault
    interval: 1m
    input_series:
      - {series: spredict_service_up, values: 1x60}
      - {series: spredict_service_listening, values: 0x60}
      - {series: 'spredict_faults{part="guard"}', values: 1x60}
      - {series: 'spredict_faults{part="disk"}', values: 1x60}
      - {series: spredict_timeouts_total, values: 0x30 1x29}
      - {series: spredict_unprotected_tightening, values: 1x60}
      - {series: 'spredict_answers_total{result="failed"}', values: 0+5x60}
      - {series: 'spredict_answers_total{result="predicted"}', values: 0+50x60}
      - {series: 'spredict_answer_seconds_bucket{le="0.05"}', values: 0x60}
      - {series: 'spredict_answer_seconds_bucket{le="+Inf"}', values: 0+55x60}
      - {series: spredict_metrics_timestamp_seconds, values: 0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="SpredictNotOnThisController"}', value: 1}
          - {labels: '{alertname="SpredictGuardFaulty"}', value: 1}
          - {labels: '{alertname="SpredictFault"}', value: 1}
          - {labels: '{alertname="SpredictKilledJobs"}', value: 1}
          - {labels: '{alertname="SpredictTightensUnprotected"}', value: 1}
          - {labels: '{alertname="SpredictAnswersFail"}', value: 1}
          - {labels: '{alertname="SpredictAnswersSlowly"}', value: 1}
          - {labels: '{alertname="SpredictMetricsStale"}', value: 1}
