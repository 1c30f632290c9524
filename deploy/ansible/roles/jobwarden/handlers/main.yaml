---
# Never the socket: the port would be free for a moment.
- name: Restart the agent
  ansible.builtin.systemd_service:
    name: jobwarden-agent.service
    daemon_reload: true
    state: restarted

- name: Restart the evaluator
  ansible.builtin.systemd_service:
    name: jobwarden-evaluator.service
    daemon_reload: true
    state: restarted
