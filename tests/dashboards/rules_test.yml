rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: ana and ben share GPU a at 50%, ana's b is idle and scraped twice, ben's c is unobserved, and job 3 has ended
    interval: 1m
    input_series:
      - {series: 'jobwarden_job_info{cluster="c",node="n",jobid="1",user="ana",account="x"}', values: 1x30}
      - {series: 'jobwarden_job_info{cluster="c",node="n",jobid="1",user="ana",account="x",replica="2"}', values: 1x30}
      - {series: 'jobwarden_job_info{cluster="c",node="n",jobid="2",user="ben",account="x"}', values: 1x30}
      - {series: 'jobwarden_job_gpu_info{cluster="c",node="n",jobid="1",gpu="a"}', values: 1x30}
      - {series: 'jobwarden_job_gpu_busy_seconds_total{cluster="c",node="n",jobid="1",gpu="a"}', values: 0+30x30}
      - {series: 'jobwarden_job_gpu_observed_seconds_total{cluster="c",node="n",jobid="1",gpu="a"}', values: 0+60x30}
      - {series: 'jobwarden_job_gpu_info{cluster="c",node="n",jobid="2",gpu="a"}', values: 1x30}
      - {series: 'jobwarden_job_gpu_busy_seconds_total{cluster="c",node="n",jobid="2",gpu="a"}', values: 0+30x30}
      - {series: 'jobwarden_job_gpu_observed_seconds_total{cluster="c",node="n",jobid="2",gpu="a"}', values: 0+60x30}
      - {series: 'jobwarden_job_gpu_info{cluster="c",node="n",jobid="1",gpu="b"}', values: 1x30}
      - {series: 'jobwarden_job_gpu_busy_seconds_total{cluster="c",node="n",jobid="1",gpu="b"}', values: 0x30}
      - {series: 'jobwarden_job_gpu_observed_seconds_total{cluster="c",node="n",jobid="1",gpu="b"}', values: 0+60x30}
      - {series: 'jobwarden_job_gpu_info{cluster="c",node="n",jobid="1",gpu="b",replica="2"}', values: 1x30}
      - {series: 'jobwarden_job_gpu_busy_seconds_total{cluster="c",node="n",jobid="1",gpu="b",replica="2"}', values: 0x30}
      - series: 'jobwarden_job_gpu_observed_seconds_total{cluster="c",node="n",jobid="1",gpu="b",replica="2"}'
        values: 0+60x30
      - {series: 'jobwarden_job_gpu_info{cluster="c",node="n",jobid="2",gpu="c"}', values: 1x30}
      - {series: 'jobwarden_job_gpu_busy_seconds_total{cluster="c",node="n",jobid="2",gpu="c"}', values: 0x30}
      - {series: 'jobwarden_job_gpu_observed_seconds_total{cluster="c",node="n",jobid="2",gpu="c"}', values: 0x30}
      - {series: 'jobwarden_job_gpu_info{cluster="c",node="n",jobid="3",gpu="d"}', values: 1x18 stale}
      - {series: 'jobwarden_job_gpu_busy_seconds_total{cluster="c",node="n",jobid="3",gpu="d"}', values: 0+60x18 stale}
      - series: 'jobwarden_job_gpu_observed_seconds_total{cluster="c",node="n",jobid="3",gpu="d"}'
        values: 0+60x18 stale
    promql_expr_test:
      - expr: cluster:jobwarden_allocated_gpus:count + 0
        eval_time: 20m
        exp_samples: [{labels: '{cluster="c"}', value: 3}]
      - expr: cluster:jobwarden_gpu_utilization:ratio_rate5m + 0
        eval_time: 20m
        exp_samples: [{labels: '{cluster="c"}', value: 0.25}]
      - expr: user_account:jobwarden_idle_gpus:rate5m + 0
        eval_time: 20m
        exp_samples:
          - {labels: '{cluster="c",user="ana",account="x"}', value: 1.25}
          - {labels: '{cluster="c",user="ben",account="x"}', value: 0.25}
    alert_rule_test:
      - {alertname: JobwardenGpuUnobserved, eval_time: 10m}
      - alertname: JobwardenGpuUnobserved
        eval_time: 20m
        exp_alerts:
          - exp_labels: {cluster: c, node: n, severity: warning}
            exp_annotations:
              summary: The activity of 1 allocated GPU(s) on n is unknown. Run jobwarden doctor there.

  - name: daemons that are down, beside one that restarts and another exporter
    interval: 1m
    input_series:
      - {series: 'up{job="jobwarden-agent",instance="n1:9821"}', values: 0x20}
      - {series: 'up{job="jobwarden-agent",instance="n2:9821"}', values: 1x12 0x8}
      - {series: 'up{job="node",instance="n1:9100"}', values: 0x20}
      - {series: 'up{job="jobwarden-evaluator",instance="head:9822"}', values: 1x5 0x15}
    alert_rule_test:
      - alertname: JobwardenAgentDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: jobwarden-agent, instance: "n1:9821", severity: warning}
            exp_annotations: {summary: "The agent at n1:9821 does not answer, so its jobs are not measured."}
      - {alertname: JobwardenEvaluatorDown, eval_time: 8m}
      - alertname: JobwardenEvaluatorDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: jobwarden-evaluator, instance: "head:9822", severity: critical}
            exp_annotations: {summary: "The evaluator at head:9822 does not answer."}

  - name: a sick evaluator, a well one, and one that has never finished a cycle
    interval: 1m
    input_series:
      - {series: 'jobwarden_evaluator_interval_seconds{cluster="sick"}', values: 60x40}
      - {series: 'jobwarden_evaluator_interval_seconds{cluster="well"}', values: 60x40}
      - {series: 'jobwarden_evaluator_interval_seconds{cluster="new"}', values: 60x40}
      - {series: 'jobwarden_evaluator_last_cycle_timestamp_seconds{cluster="sick"}', values: 0+60x10 600x30}
      - {series: 'jobwarden_evaluator_last_cycle_timestamp_seconds{cluster="well"}', values: 0+60x40}
      - {series: 'jobwarden_evaluator_source_up{cluster="sick",source="mail"}', values: 0x40}
      - {series: 'jobwarden_evaluator_source_up{cluster="sick",source="scheduler"}', values: 0x40}
      - {series: 'jobwarden_evaluator_source_up{cluster="well",source="mail"}', values: 1x33 0x7}
      - {series: 'jobwarden_evaluator_cycle_duration_seconds{cluster="sick"}', values: 70x40}
      - {series: 'jobwarden_evaluator_cycle_duration_seconds{cluster="well"}', values: 6x30 70x10}
      - {series: 'jobwarden_evaluator_hold{cluster="sick"}', values: 1x40}
      - {series: 'jobwarden_evaluator_hold{cluster="well"}', values: 0x40}
      - {series: 'jobwarden_evaluator_allocated_gpus{cluster="sick"}', values: 100x40}
      - {series: 'jobwarden_evaluator_unobserved_gpus{cluster="sick"}', values: 50x40}
      - {series: 'jobwarden_evaluator_allocated_gpus{cluster="well"}', values: 100x40}
      - {series: 'jobwarden_evaluator_unobserved_gpus{cluster="well"}', values: 2x40}
    alert_rule_test:
      - alertname: JobwardenEvaluatorStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: sick, severity: critical}
            exp_annotations: {summary: The evaluator of sick runs but finishes no cycle.}
          - exp_labels: {cluster: new, severity: critical}
            exp_annotations: {summary: The evaluator of new runs but finishes no cycle.}
      - alertname: JobwardenCyclesTooSlow
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: sick, severity: warning}
            exp_annotations:
              summary: The cycles of sick take over a minute, so warnings and cancellations come late.
      - alertname: JobwardenMailFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: sick, source: mail, severity: warning}
            exp_annotations: {summary: Mail from sick fails. A job whose owner was not warned is not cancelled.}
      - alertname: JobwardenSourceFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: sick, source: scheduler, severity: warning}
            exp_annotations: {summary: The evaluator of sick cannot use its scheduler. Its log says why.}
      - alertname: JobwardenCancellingOnHold
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: sick, severity: warning}
            exp_annotations:
              summary: Many jobs of sick went quiet together, so nothing is warned or cancelled. Look for an outage.
      - alertname: JobwardenManyGpusUnobserved
        eval_time: 35m
        exp_alerts:
          - exp_labels: {cluster: sick, severity: warning}
            exp_annotations: {summary: The evaluator has no proven reading of 50% of the allocated GPUs of sick.}

  - name: a recorder that fails and stays behind, and one that catches up
    interval: 1m
    input_series:
      - {series: 'jobwarden_evaluator_source_up{cluster="sick",source="recorder"}', values: 0x70}
      - {series: 'jobwarden_evaluator_source_up{cluster="sick",source="accounting"}', values: 0x70}
      - {series: 'jobwarden_evaluator_source_up{cluster="well",source="summaries"}', values: 1x45 0x24}
      - {series: 'jobwarden_evaluator_recorder_overdue_runs{cluster="sick"}', values: 40x70}
      - {series: 'jobwarden_evaluator_recorder_overdue_runs{cluster="well"}', values: 900x30 0 5x38}
    alert_rule_test:
      - {alertname: JobwardenSourceFailing, eval_time: 65m}
      - alertname: JobwardenRecorderFailing
        eval_time: 65m
        exp_alerts:
          - exp_labels: {cluster: sick, source: recorder, severity: warning}
            exp_annotations:
              summary: Job records of sick are incomplete (recorder). This does not stop enforcement. The evaluator's log says why.
          - exp_labels: {cluster: sick, source: accounting, severity: warning}
            exp_annotations:
              summary: Job records of sick are incomplete (accounting). This does not stop enforcement. The evaluator's log says why.
      - alertname: JobwardenRecorderBehind
        eval_time: 65m
        exp_alerts:
          - exp_labels: {cluster: sick, severity: warning}
            exp_annotations:
              summary: The recorder of sick is 40 run(s) behind, so reports come late. This does not stop enforcement.

  - name: two evaluators that act, one that an agent reports, and one beside an observer under two replicas
    interval: 1m
    input_series:
      - {series: 'jobwarden_evaluator_info{cluster="a",instance="x",mode="enforce"}', values: 1x20}
      - {series: 'jobwarden_evaluator_info{cluster="a",instance="y",mode="warn"}', values: 1x20}
      - {series: 'jobwarden_evaluator_source_up{cluster="b",source="sole_evaluator"}', values: 0x20}
      - {series: 'jobwarden_evaluator_info{cluster="c",instance="x",mode="enforce",replica="1"}', values: 1x20}
      - {series: 'jobwarden_evaluator_info{cluster="c",instance="x",mode="enforce",replica="2"}', values: 1x20}
      - {series: 'jobwarden_evaluator_info{cluster="c",instance="y",mode="observe"}', values: 1x20}
    alert_rule_test:
      - alertname: JobwardenTwoEvaluators
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster: a, severity: critical}
            exp_annotations:
              summary: More than one evaluator acts on a. They warn twice, and ignore each other's pause and protections. Stop all but one.
          - exp_labels: {cluster: b, severity: critical}
            exp_annotations:
              summary: More than one evaluator acts on b. They warn twice, and ignore each other's pause and protections. Stop all but one.

  - name: many GPUs with old readings, a few unproven, many exempt, and one whose owner cannot be mailed
    interval: 1m
    input_series:
      - {series: 'jobwarden_evaluator_allocated_gpus{cluster="c"}', values: 100x70}
      - {series: 'jobwarden_evaluator_unenforceable_gpus{cluster="c",reason="old_readings"}', values: 20x70}
      - {series: 'jobwarden_evaluator_unenforceable_gpus{cluster="c",reason="unproven_mapping"}', values: 4x70}
      - {series: 'jobwarden_evaluator_unenforceable_gpus{cluster="c",reason="exempt"}', values: 40x70}
      - {series: 'jobwarden_evaluator_unenforceable_gpus{cluster="c",reason="owner_unreachable"}', values: 1x70}
      - {series: 'jobwarden_evaluator_unenforceable_gpus{cluster="c",reason="cancel_failed"}', values: 0x70}
    alert_rule_test:
      - {alertname: JobwardenGpusUnenforceable, eval_time: 50m}
      - alertname: JobwardenGpusUnenforceable
        eval_time: 65m
        exp_alerts:
          - exp_labels: {cluster: c, reason: old_readings, severity: warning}
            exp_annotations: {summary: "20 GPU(s) of c cannot be enforced: old_readings. Run jobwarden status."}
          - exp_labels: {cluster: c, reason: owner_unreachable, severity: warning}
            exp_annotations: {summary: "1 GPU(s) of c cannot be enforced: owner_unreachable. Run jobwarden status."}
