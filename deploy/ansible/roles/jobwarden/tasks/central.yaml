---
- name: Run the evaluator
  ansible.builtin.include_tasks: daemon.yaml
  vars:
    jobwarden_daemon:
      name: evaluator
      user: "{{ jobwarden_user }}"
      uid: "{{ jobwarden_uid }}"
      units: [jobwarden-evaluator.service]
      config: "{{ {'mode': 'observe'} | combine(jobwarden_evaluator_config) }}"
      secrets: "{{ jobwarden_evaluator_secrets }}"

- name: Give the evaluator the right to cancel
  ansible.builtin.include_tasks: operator.yaml
  when: jobwarden_operator_account | length > 0
