---
- name: Install jobwarden
  hosts: jobwarden_central:jobwarden_nodes:jobwarden_clients
  become: true
  gather_facts: false
  roles:
    - jobwarden
