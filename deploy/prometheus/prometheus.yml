global:
  scrape_interval: 30s  # at most half of the evaluator's telemetry.prometheus.lookback
  evaluation_interval: 1m

rule_files:
  - rules.yml

scrape_configs:
  - job_name: jobwarden-agent
    honor_labels: true  # else a target's `cluster` or `node` renames ours, and the evaluator finds nothing
    file_sd_configs:
      - files: [agents.yml]
    # For agents that serve TLS and ask for a token (the evaluator needs the same under telemetry.agents):
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/jobwarden-ca.pem}
    # authorization: {credentials_file: /etc/prometheus/jobwarden-token}

  - job_name: jobwarden-evaluator
    honor_labels: true
    static_configs:
      - targets: ["localhost:9822"]
