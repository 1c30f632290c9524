# The idle-GPU policy of Princeton's research computing centre, as a jobwarden rule.
#   A job with any one GPU at 0% for its first 2 hours is cancelled, after two mails.
#   Short interactive sessions with one GPU are spared.
# The times of the mails (60 and 105 minutes), and 8 hours for "short", are this file's choice.
mode: enforce             # begin with observe, and see docs/deployment.md for the way here

email:
  host: localhost
  sender: hpc@example.org
  domain: example.org
  admins: [ops@example.org]

rules:
  - name: unused-gpu
    metric: gpu_utilization
    gpus: any
    only_if: never_used   # leave this out to cover a GPU that goes idle later, too
    below: 1%             # stands for 0%, since no use is under 0%
    over: 1h
    cancel_after: 1h
    remind_before: 15m
    exempt:
      - {interactive: true, max_gpus: 1, max_time_limit: 8h, reason: a short interactive session}
      # To Slurm, an Open OnDemand session is a batch job. Any owner can take such a name, so the limits must stay.
      - names: ["sys/dashboard/*", "ondemand/sys/dashboard/*"]
        max_gpus: 1
        max_time_limit: 8h
        reason: a short Open OnDemand session
