---
jobwarden_program: /opt/jobwarden/bin/jobwarden
jobwarden_share: /opt/jobwarden/share
jobwarden_cache: /var/cache/jobwarden-bundle
