apiVersion: 1
providers:
  - name: jobwarden
    folder: jobwarden
    type: file
    options:
      path: /var/lib/grafana/dashboards/jobwarden  # holds the four JSON files
