# The evaluator's settings, each shown with its default or an example. With none of them it only observes.
# `jobwarden check --config FILE` validates a file and prints its rules in plain words. SIGHUP reloads it.
# Durations take s, m, h or d. Shares take %. An unknown key is an error.

mode: observe               # observe (record only) | warn | enforce
interval: 60s               # between cycles
state_dir: /var/lib/jobwarden

# The API, the pages and /metrics (docs/web.md). Any address but loopback needs `visibility`.
listen: 127.0.0.1:9822
#visibility: owner          # owner | everyone
#web:
#  url: https://hpc.example.org/jobwarden   # where the links in mails lead
#  admins: [ops]            # see every job, as root does
#  coordinators: {physics: [ana]}           # see an account's jobs, as Slurm's coordinators do

#scheduler:
#  kind: slurm              # or lsf; default: whichever is installed
#  cluster: alpha           # the agents' `cluster` label; default: what the scheduler calls it
#  timeout: 30s             # for one of the scheduler's commands

# Where readings come from (docs/prometheus.md). Without `prometheus`, the agents are scraped directly.
#telemetry:
#  prometheus:
#    url: http://localhost:9090
#    token_file: /etc/jobwarden/prometheus.token
#    ask_agents: true       # for each run's usage; false where only Prometheus can reach them
#  agents:                  # also with Prometheus; add ca_file and token_file if the agents need them
#    port: 9821

# No job is cancelled unless this server accepted a warning to its owner (docs/mail.md).
email:
  host: localhost
  port: 25
  sender: hpc@example.org
  domain: example.org       # ana is ana@example.org; or address_command: [/usr/local/bin/mail-of]
  admins: [ops@example.org] # told when cancelling goes on hold
  #copy_cancellations: true # to the admins
  #contact: help@example.org
  #time_zone: America/New_York

#webhook:
#  url_file: /etc/jobwarden/webhook.url     # Slack or Mattermost

#digests:                   # weekly; off unless given
#  wasted_gpu_hours: 24
#  admin_summary: true

#prices:                    # for `jobwarden usage` (docs/usage.md)
#  currency: USD
#  cpu_hour: 0.02
#  gpu_hour: {H100: 2.50, A100: 1.20}

notify_jobs: true           # also write warnings into the job's terminal or output (docs/ending.md)

#trusted_hardware: [mig]    # let the figures of MIG slices, and with `amd` of AMD GPUs, cancel jobs (docs/policy.md)

limits:
  cancels_per_hour: 20      # the tasks of one array count once

retention:
  jobs: 400d                # summaries, timelines and actions
  readings: 3d              # each cycle's readings, which `replay` uses

diagnosis:                  # docs/findings.md lists the thresholds
  min_runtime: 5m

#jobstats:
#  admin_comment: true      # store Jobstats' summary with each finished job (docs/jobstats.md)

# docs/policy.md explains every key.
rules:
  - name: idle-gpu
    metric: gpu_utilization # or cpu_utilization, which cancels only jobs with no GPU; the other metrics only warn
    below: 10%
    over: 1h                # the window
    gpus: all               # all: every GPU is under | any: one is enough | mean: their average
    grace: 15m              # start-up time that no window includes
    cancel_after: 1h        # time in breach after the warning; leave out to warn only
    max_extension: 4h       # the most that an owner may add to one run
    #action: requeue_hold   # keep the job for its owner to release (docs/ending.md); default: cancel
    #max_signal_wait: 10m   # the most time to save, for a job that asks for a signal first
    #mode: warn             # milder than the mode above
    #only_if: never_used
    #unless_gpu_memory_above: 50%   # spares a server that waits for requests
    #unless_default_memory: false   # true, in a memory rule, spares jobs that asked for no amount
    #remind_before: 15m     # a second mail, this long before the deadline
    #cancel_only_if_waiting: true
    #cancel_hours: Mon-Fri 08:00-18:00
    #hold_array_after: 5
    #match: {partitions: [gpu]}   # docs/policy.md lists the selectors
    #exempt:
    #  - {users: [ana], until: 2027-01-31, reason: thesis deadline}
