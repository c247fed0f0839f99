# Prometheus alert rules for the text that `spredict metrics` writes on each controller.
groups:
  - name: spredict
    rules:
      - alert: SpredictDown
        expr: spredict_service_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No spredict service is running. Start it, or run `spredict serve --restore`.
      - alert: SpredictNotOnThisController
        expr: spredict_service_listening == 0 and spredict_service_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: spredict does not run on this controller, so it has no standby.
      - alert: SpredictGuardFaulty
        expr: spredict_faults{part="guard"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The guard may be unable to extend jobs. Run `spredict doctor`.
      - alert: SpredictFault
        expr: spredict_faults{part!="guard"} > 0 and ignoring (part) spredict_service_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: spredict has a fault in its {{ $labels.part }}. Run `spredict doctor`.
      - alert: SpredictKilledJobs
        expr: increase(spredict_timeouts_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs ran into limits that spredict had shortened. Read `spredict report site`.
      - alert: SpredictTightensUnprotected
        expr: spredict_unprotected_tightening == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Limits are cut with nothing to save a job. Set guard = true.
      - alert: SpredictAnswersFail
        expr: >-
          sum without (result) (increase(spredict_answers_total{result="failed"}[30m]))
          > clamp_min(0.05 * sum without (result) (increase(spredict_answers_total[30m])), 5)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of submissions get no answer in time.
      - alert: SpredictAnswersSlowly
        expr: histogram_quantile(0.5, rate(spredict_answer_seconds_bucket[30m])) > 0.025
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: slurmctld waits over 25 ms for the median answer.
      - alert: SpredictMetricsStale
        expr: time() - spredict_metrics_timestamp_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "`spredict metrics` has not written its file for five minutes."
