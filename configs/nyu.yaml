# The GPU policy of New York University's HPC centre, as jobwarden rules.
#   A job is warned under 50% use, and cancelled under 10%.
#   On some types of node that is 70% and 50%, and on others 75% and 60%. Put your own nodes' names in `match`.
# NYU publishes no window. This file takes the average of a job's GPUs over 2 hours, and gives 1 hour's notice.
# Each pair of rules also lists the nodes of the stricter pairs, so a job on two types gets the milder thresholds.
mode: enforce             # begin with observe, and see docs/deployment.md for the way here

email:
  host: localhost
  sender: hpc@example.org
  domain: example.org
  admins: [ops@example.org]

rules:
  - {name: warn-50, metric: gpu_utilization, gpus: mean, below: 50%, over: 2h}
  - {name: cancel-10, metric: gpu_utilization, gpus: mean, below: 10%, over: 2h, cancel_after: 1h}

  - name: warn-70
    metric: gpu_utilization
    gpus: mean
    below: 70%
    over: 2h
    match: {nodes: ["ga*", "gl*", "gh*"]}
  - name: cancel-50
    metric: gpu_utilization
    gpus: mean
    below: 50%
    over: 2h
    cancel_after: 1h
    match: {nodes: ["ga*", "gl*", "gh*"]}

  - name: warn-75
    metric: gpu_utilization
    gpus: mean
    below: 75%
    over: 2h
    match: {nodes: ["gh*"]}
  - name: cancel-60
    metric: gpu_utilization
    gpus: mean
    below: 60%
    over: 2h
    cancel_after: 1h
    match: {nodes: ["gh*"]}
