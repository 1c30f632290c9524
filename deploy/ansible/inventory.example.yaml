---
all:
  vars:
    jobwarden_bundle: /srv/jobwarden-0.1.0-x86_64.tar.gz
    jobwarden_server: http://head:9822
    jobwarden_user: slurm  # SlurmUser; with slurmdbd, leave this out and set jobwarden_operator_account
    jobwarden_evaluator_config:
      mode: observe
      listen: ":9822"
      visibility: owner
      email: {host: localhost, sender: hpc@example.org, domain: example.org, admins: [ops@example.org]}
      rules:
        - {name: idle-gpu, metric: gpu_utilization, below: 10%, over: 1h, cancel_after: 1h}
  children:
    jobwarden_central:
      hosts:
        head:
    jobwarden_nodes:
      hosts:
        gpu[01:40]:
    jobwarden_clients:
      hosts:
        login[1:2]:
