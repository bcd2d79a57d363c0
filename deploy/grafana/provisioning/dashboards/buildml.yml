apiVersion: 1
providers:
  - name: buildml
    folder: buildml
    type: file
    options: {path: /etc/grafana/dashboards/buildml}
