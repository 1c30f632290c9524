---
- name: Make the prolog's directories
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ jobwarden_prolog_dirs }}"

- name: Install the prolog
  ansible.builtin.copy:
    src: "{{ jobwarden_share }}/deploy/slurm/jobwarden-prolog"
    remote_src: true
    dest: "{{ item }}/50-jobwarden"
    owner: root
    mode: "0755"
  loop: "{{ jobwarden_prolog_dirs }}"

- name: Run the agent
  ansible.builtin.include_tasks: daemon.yaml
  vars:
    jobwarden_daemon:
      name: agent
      user: jobwarden-agent
      units: [jobwarden-agent.socket, jobwarden-agent.service]
      # A key that only the agent has tells `check` whose file this is.
      config: "{{ {'gpu_numbering': 'auto'} | combine(jobwarden_agent_config) }}"
      secrets: "{{ jobwarden_agent_secrets }}"
