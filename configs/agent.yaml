# The node agent's settings, each shown with its default or an example. The agent needs none of them.
# `jobwarden check --config FILE` validates a file. Changes take effect at a restart, which keeps the counters.

# Where /metrics is served. Under systemd, jobwarden-agent.socket decides instead.
listen: ":9821"

# Where the counters outlast a restart.
state_dir: /var/lib/jobwarden-agent

#scheduler:
#  kind: slurm        # or lsf; default: whichever is installed
#  cluster: alpha     # the `cluster` label; default: what the scheduler calls it
#  timeout: 30s       # for one of the scheduler's commands

# This node's name in the scheduler.
# Default: what slurmd's options and slurm.conf call this host; on LSF, its short name.
#node: gpu01

# How often to ask the scheduler for jobs that hold GPUs here and have started nothing.
# Nothing is asked under PrologFlags=Contain, or while every GPU belongs to a job that has a cgroup.
# Default: a second for each GPU node in slurm.conf, at least 60s and at most 10m.
#poll_interval: 60s

# What the scheduler's GPU number N means. A job whose GPUs are not proven is neither warned nor cancelled.
#   auto                    only what the prolog's UUIDs, gres.conf or agreeing numbers prove
#   nvml                    GPU N of nvidia-smi
#   minor                   /dev/nvidiaN
#   rsmi                    GPU N of rocm-smi; on the other vendor's nodes, each of these three means auto
#   [GPU-..., MIG-..., ...] the UUIDs of numbers 0, 1, 2 and so on
gpu_numbering: auto

# Also export the series that Jobstats reads.
#compat: [jobstats]

# false leaves users and accounts out of /metrics.
user_labels: true

# Serve HTTPS, and ask for `Authorization: Bearer TOKEN`. SIGHUP reads these files again.
#tls:
#  cert_file: /etc/jobwarden/agent.crt
#  key_file: /etc/jobwarden/agent.key
#token_file: /etc/jobwarden/agent.token

# Where the kernel's files, and those of deploy/slurm/jobwarden-prolog, are found.
cgroup_root: /sys/fs/cgroup
proc_root: /proc
prolog_dir: /run/jobwarden-prolog
