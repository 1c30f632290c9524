---
- name: Require a bundle
  ansible.builtin.assert:
    that: jobwarden_bundle | length > 0
    fail_msg: Set jobwarden_bundle to the file that `make bundle` wrote.
    quiet: true

- name: Install the program
  ansible.builtin.import_tasks: program.yaml

- name: Set up the agent
  ansible.builtin.include_tasks: node.yaml
  when: jobwarden_is_node | bool

- name: Set up the evaluator
  ansible.builtin.include_tasks: central.yaml
  when: jobwarden_is_central | bool
