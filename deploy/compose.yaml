# UNTESTED: this file has never been run.
# Prometheus and Grafana for the evaluator's host. List the nodes in prometheus/agents.yml first.
# Both share the host's network and listen on loopback only, since their data names every user's jobs.
services:
  prometheus:
    image: prom/prometheus:v2.53.0
    restart: unless-stopped
    network_mode: host
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.0.0
    restart: unless-stopped
    network_mode: host
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana:/var/lib/grafana/dashboards/jobwarden:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
