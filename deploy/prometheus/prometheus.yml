global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files: [alerts.yml]

scrape_configs:
  # Agents report through the server, so this is the only target.
  - job_name: buildml
    static_configs:
      - targets: ["127.0.0.1:7421"]
    # From: buildctl-ml token create prometheus --role read >read.token
    authorization: {credentials_file: read.token}
    # For an HTTP port with TLS, name the server above as its certificate does, and add these.
    # ca_file is only for a certificate that the server made itself.
    # scheme: https
    # tls_config: {ca_file: tls.crt}
