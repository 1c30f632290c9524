---
# What both daemons need. `jobwarden_daemon` says which one this is.
- name: Look up the group of {{ jobwarden_daemon.user }}
  ansible.builtin.command:
    argv: [id, -gn, "{{ jobwarden_daemon.user }}"]
  register: jobwarden_group
  changed_when: false
  failed_when: false
  check_mode: false

# One that exists, such as SlurmUser or a user from LDAP, is left as it is.
- name: Create a user that is missing
  when: jobwarden_group.rc != 0
  block:
    - name: Create the group {{ jobwarden_daemon.user }}
      ansible.builtin.group:
        name: "{{ jobwarden_daemon.user }}"
        system: true

    - name: Create the user {{ jobwarden_daemon.user }}
      ansible.builtin.user:
        name: "{{ jobwarden_daemon.user }}"
        group: "{{ jobwarden_daemon.user }}"
        uid: "{{ jobwarden_daemon.uid | default(omit, true) }}"
        system: true
        home: /
        create_home: false
        shell: /usr/sbin/nologin

- name: Write the secrets of the {{ jobwarden_daemon.name }}
  ansible.builtin.copy:
    content: "{{ item.value }}"
    dest: /etc/jobwarden/{{ item.key }}
    owner: root
    group: "{{ jobwarden_group.stdout or jobwarden_daemon.user }}"
    mode: "0640"
  loop: "{{ jobwarden_daemon.secrets | dict2items }}"
  no_log: true
  notify: Restart the {{ jobwarden_daemon.name }}

- name: Write the config of the {{ jobwarden_daemon.name }}
  ansible.builtin.template:
    src: config.yaml.j2
    dest: /etc/jobwarden/{{ jobwarden_daemon.name }}.yaml
    owner: root
    group: "{{ jobwarden_group.stdout or jobwarden_daemon.user }}"
    mode: "0640"
    validate: "{{ jobwarden_program }} check --config %s"
  register: jobwarden_config
  notify: Restart the {{ jobwarden_daemon.name }}

- name: Check an unchanged config with a release that may be new
  ansible.builtin.command: "{{ jobwarden_program }} check --config /etc/jobwarden/{{ jobwarden_daemon.name }}.yaml"
  changed_when: false
  when: jobwarden_config is not changed

- name: Make the drop-in directory of the {{ jobwarden_daemon.name }}
  ansible.builtin.file:
    path: /etc/systemd/system/jobwarden-{{ jobwarden_daemon.name }}.service.d
    state: directory
    mode: "0755"

- name: Set the user and environment of the {{ jobwarden_daemon.name }}
  ansible.builtin.template:
    src: site.conf.j2
    dest: /etc/systemd/system/jobwarden-{{ jobwarden_daemon.name }}.service.d/site.conf
    mode: "0644"
  notify: Restart the {{ jobwarden_daemon.name }}

- name: Allow for LSF in the {{ jobwarden_daemon.name }}
  ansible.builtin.import_tasks: lsf.yaml

- name: Install the units of the {{ jobwarden_daemon.name }}
  ansible.builtin.copy:
    src: "{{ jobwarden_share }}/systemd/{{ item }}"
    remote_src: true
    dest: /etc/systemd/system/{{ item }}
    mode: "0644"
  loop: "{{ jobwarden_daemon.units }}"
  notify: Restart the {{ jobwarden_daemon.name }}

- name: Apply the changes
  ansible.builtin.meta: flush_handlers

- name: Enable and start the {{ jobwarden_daemon.name }}
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    enabled: true
    state: started
  loop: "{{ jobwarden_daemon.units }}"
