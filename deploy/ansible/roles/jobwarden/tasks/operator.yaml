---
- name: Read the Slurm rights of {{ jobwarden_user }}
  ansible.builtin.command:
    argv: [sacctmgr, --noheader, --parsable2, show, user, "{{ jobwarden_user }}", format=AdminLevel]
  environment: "{{ jobwarden_environment }}"
  register: jobwarden_level
  changed_when: false
  check_mode: false

- name: Add a new Slurm user as an operator
  ansible.builtin.command:
    argv: [sacctmgr, -i, add, user, "{{ jobwarden_user }}", "account={{ jobwarden_operator_account }}", adminlevel=operator]
  environment: "{{ jobwarden_environment }}"
  changed_when: true
  when: jobwarden_level.stdout == ""

- name: Make a known Slurm user an operator
  ansible.builtin.command:
    argv: [sacctmgr, -i, modify, user, "{{ jobwarden_user }}", set, adminlevel=operator]
  environment: "{{ jobwarden_environment }}"
  changed_when: true
  when: jobwarden_level.stdout not in ["", "Operator", "Administrator"]
