# A server, Prometheus and Grafana on one Linux machine: docker compose up --detach
#
# They share the machine's network. Only the server's gRPC port, with TLS, is open to others.
name: buildml

services:
  server:
    # From: docker load --input "$(deploy/packaging/build-images server)"
    image: localhost/buildml-server:0.1.0
    pull_policy: never
    command: [--data-dir, /var/lib/buildml, --listen, "0.0.0.0:7420"]
    init: true
    network_mode: host
    restart: unless-stopped
    volumes: ["data:/var/lib/buildml"]

  prometheus:
    image: prom/prometheus:v2.53.4
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    network_mode: host
    restart: unless-stopped
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:11.6.0
    environment: {GF_SERVER_HTTP_ADDR: 127.0.0.1}
    network_mode: host
    restart: unless-stopped
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards/buildml:ro
      - grafana:/var/lib/grafana

volumes: {data: {}, prometheus: {}, grafana: {}}
