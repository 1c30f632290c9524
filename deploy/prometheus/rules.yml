groups:
  - name: jobwarden-usage
    rules:
      # Absent for a GPU that was not observed, or is no longer held.
      - record: job_gpu:jobwarden_gpu_utilization:ratio_rate5m
        expr: |
          max by (cluster, node, jobid, gpu) (rate(jobwarden_job_gpu_busy_seconds_total[5m]))
          / (max by (cluster, node, jobid, gpu) (rate(jobwarden_job_gpu_observed_seconds_total[5m])) > 0)
          and on (cluster, node, jobid, gpu) jobwarden_job_gpu_info

      # Jobs that share a GPU each report the whole device, so these three fold by device first.
      - record: cluster:jobwarden_gpu_utilization:ratio_rate5m
        expr: avg by (cluster) (max by (cluster, node, gpu) (job_gpu:jobwarden_gpu_utilization:ratio_rate5m))
      - record: cluster:jobwarden_allocated_gpus:count
        expr: count by (cluster) (max by (cluster, node, gpu) (jobwarden_job_gpu_info))
      - record: user_account:jobwarden_idle_gpus:rate5m
        expr: |
          sum by (cluster, user, account) (
            (1 - job_gpu:jobwarden_gpu_utilization:ratio_rate5m)
            / on (cluster, node, gpu) group_left
              count by (cluster, node, gpu) (max by (cluster, node, jobid, gpu) (jobwarden_job_gpu_info))
            * on (cluster, node, jobid) group_left (user, account)
              topk by (cluster, node, jobid) (1, jobwarden_job_info)
          )

  - name: jobwarden-health
    rules:
      - alert: JobwardenAgentDown
        expr: up{job="jobwarden-agent"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer, so its jobs are not measured."

      - alert: JobwardenGpuUnobserved
        expr: |
          count by (cluster, node) (
            max by (cluster, node, gpu) (jobwarden_job_gpu_info)
            unless on (cluster, node, gpu) rate(jobwarden_job_gpu_observed_seconds_total[5m]) > 0.5
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The activity of {{ $value }} allocated GPU(s) on {{ $labels.node }} is unknown. Run jobwarden doctor there."

      - alert: JobwardenManyGpusUnobserved
        expr: jobwarden_evaluator_unobserved_gpus / jobwarden_evaluator_allocated_gpus > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The evaluator has no proven reading of {{ $value | humanizePercentage }} of the allocated GPUs of {{ $labels.cluster }}."

      - alert: JobwardenGpusUnenforceable
        expr: |
          jobwarden_evaluator_unenforceable_gpus{reason!~"not_covered|exempt|just_started"}
            > ignoring (reason) group_left 0.05 * jobwarden_evaluator_allocated_gpus
          or jobwarden_evaluator_unenforceable_gpus{reason=~"cancel_failed|not_confirmed|owner_unreachable"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPU(s) of {{ $labels.cluster }} cannot be enforced: {{ $labels.reason }}. Run jobwarden status."

      - alert: JobwardenEvaluatorDown
        expr: up{job="jobwarden-evaluator"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The evaluator at {{ $labels.instance }} does not answer."

      - alert: JobwardenEvaluatorStalled
        expr: |
          max by (cluster) (jobwarden_evaluator_interval_seconds)
          unless on (cluster)
          time() - jobwarden_evaluator_last_cycle_timestamp_seconds < 3 * jobwarden_evaluator_interval_seconds + 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The evaluator of {{ $labels.cluster }} runs but finishes no cycle."

      - alert: JobwardenCyclesTooSlow
        expr: jobwarden_evaluator_cycle_duration_seconds > 60
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The cycles of {{ $labels.cluster }} take over a minute, so warnings and cancellations come late."

      - alert: JobwardenSourceFailing
        expr: jobwarden_evaluator_source_up{source!~"mail|recorder|accounting|summaries|sole_evaluator"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The evaluator of {{ $labels.cluster }} cannot use its {{ $labels.source }}. Its log says why."

      - alert: JobwardenRecorderFailing
        expr: jobwarden_evaluator_source_up{source=~"recorder|accounting|summaries"} == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Job records of {{ $labels.cluster }} are incomplete ({{ $labels.source }}). This does not stop enforcement. The evaluator's log says why."

      - alert: JobwardenRecorderBehind
        expr: jobwarden_evaluator_recorder_overdue_runs > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The recorder of {{ $labels.cluster }} is {{ $value }} run(s) behind, so reports come late. This does not stop enforcement."

      - alert: JobwardenTwoEvaluators
        expr: |
          count by (cluster) (count by (cluster, instance) (jobwarden_evaluator_info{mode!="observe"})) > 1
          or count by (cluster) (jobwarden_evaluator_source_up{source="sole_evaluator"} == 0)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "More than one evaluator acts on {{ $labels.cluster }}. They warn twice, and ignore each other's pause and protections. Stop all but one."

      - alert: JobwardenMailFailing
        expr: jobwarden_evaluator_source_up{source="mail"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Mail from {{ $labels.cluster }} fails. A job whose owner was not warned is not cancelled."

      - alert: JobwardenCancellingOnHold
        expr: jobwarden_evaluator_hold == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Many jobs of {{ $labels.cluster }} went quiet together, so nothing is warned or cancelled. Look for an outage."
