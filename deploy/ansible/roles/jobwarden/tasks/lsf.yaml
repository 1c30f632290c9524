---
# Under NoNewPrivileges, LSF's commands cannot use a setuid eauth to prove who calls them.
- name: Look for a setuid eauth, as the daemon would find it
  ansible.builtin.command:
    argv: [/bin/sh, -c, 'test -u "$(PATH=${LSF_SERVERDIR:+$LSF_SERVERDIR:}$PATH; command -v eauth)"']
    expand_argument_vars: false
  environment: "{{ jobwarden_environment }}"
  register: jobwarden_eauth
  changed_when: false
  failed_when: false
  check_mode: false

- name: Install the LSF drop-in of the {{ jobwarden_daemon.name }}
  ansible.builtin.copy:
    src: "{{ jobwarden_share }}/systemd/lsf.conf"
    remote_src: true
    dest: /etc/systemd/system/jobwarden-{{ jobwarden_daemon.name }}.service.d/lsf.conf
    mode: "0644"
  when: jobwarden_eauth.rc == 0
  notify: Restart the {{ jobwarden_daemon.name }}
