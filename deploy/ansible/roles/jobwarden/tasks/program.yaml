---
- name: Make the directories
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    owner: root
    mode: "0755"
  loop:
    - /etc/jobwarden
    - "{{ jobwarden_cache }}"

- name: Copy the bundle
  ansible.builtin.copy:
    src: "{{ jobwarden_bundle }}"
    dest: "{{ jobwarden_cache }}/bundle.tar.gz"
    mode: "0644"

# Unpacked afresh, so that no wheel of an earlier bundle is left, and not under /tmp, which may forbid running programs.
- name: Run the bundle's installer
  ansible.builtin.shell:
    chdir: "{{ jobwarden_cache }}"
    cmd: |
      set -e
      rm -rf unpacked
      mkdir unpacked
      tar -xzf bundle.tar.gz -C unpacked --strip-components=1
      sh unpacked/install {{ '--python ' ~ jobwarden_python | quote if jobwarden_python else '' }}
      rm -rf unpacked
  register: jobwarden_install
  changed_when: "'already installed' not in jobwarden_install.stdout"

- name: See which release is current
  ansible.builtin.stat:
    path: /opt/jobwarden/current
  register: jobwarden_current

- name: Tell the commands where the evaluator is
  ansible.builtin.copy:
    content: "{{ jobwarden_server }}\n"
    dest: /etc/jobwarden/server
    mode: "0644"
  when: jobwarden_server | length > 0
