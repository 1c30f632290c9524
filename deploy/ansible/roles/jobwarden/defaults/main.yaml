---
# The file that `make bundle` wrote, on the machine that runs Ansible. Required.
jobwarden_bundle: ""
# Python 3.11 to 3.14 on the host. By default the installer finds one.
jobwarden_python: ""

# Every host gets the commands. These add the agent and the evaluator.
jobwarden_is_node: "{{ 'jobwarden_nodes' in group_names }}"
jobwarden_is_central: "{{ 'jobwarden_central' in group_names }}"

# Where the commands find the evaluator, such as http://head:9822.
jobwarden_server: ""

# The contents of agent.yaml and evaluator.yaml. A file that `jobwarden check` refuses is not installed.
jobwarden_agent_config: {}
jobwarden_evaluator_config: {}

# Files in /etc/jobwarden that only root and that daemon can read, as name: content.
jobwarden_agent_secrets: {}
jobwarden_evaluator_secrets: {}

# Variables for both daemons, such as PATH, SLURM_CONF or LSF_ENVDIR. If LSF_SERVERDIR or PATH leads to a setuid eauth,
# the daemons get systemd/lsf.conf as a drop-in.
jobwarden_environment: {}

# The evaluator's user, which is created if it does not exist. To cancel jobs it must be a Slurm operator, SlurmUser
# or an LSF administrator. Slurm knows a user by uid, so an operator needs the same one on the hosts of slurmctld
# and slurmdbd.
jobwarden_user: jobwarden
jobwarden_uid: ""
# An existing Slurm account. If set, the user joins it as an operator, which takes slurmdbd.
jobwarden_operator_account: ""

# Each gets the prolog as 50-jobwarden. The role does not edit slurm.conf. Use [] on LSF.
jobwarden_prolog_dirs:
  - /etc/slurm/prolog.d
  - /etc/slurm/epilog.d
