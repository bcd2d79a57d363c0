global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files: [alerts.yml]

scrape_configs:
  # Agents report through the server, so this is the only target.
  - job_name: buildml
    static_configs:
      - targets: ["127.0.0.1:7421"]
    # For a server on another machine, or one whose HTTP port is off loopback:
    # scheme: https
    # tls_config: {ca_file: tls.crt}
    # authorization: {credentials_file: read.token}
