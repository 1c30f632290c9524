# The idle-GPU policy of Yale's research computing centre, as jobwarden rules. Under 10% counts as idle.
#   A job that never uses its GPUs is warned at 30 minutes and cancelled at 60.
#   A job that goes idle later is warned after 1 hour and cancelled after 2.
mode: enforce             # begin with observe, and see docs/deployment.md for the way here

email:
  host: localhost
  sender: hpc@example.org
  domain: example.org
  admins: [ops@example.org]

rules:
  - name: never-used
    metric: gpu_utilization
    only_if: never_used
    below: 10%
    over: 30m
    cancel_after: 30m

  - name: idle-gpu
    metric: gpu_utilization
    below: 10%
    over: 1h
    cancel_after: 1h
