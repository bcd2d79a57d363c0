{{- $monitor := .Values.serviceMonitor }}
{{- $labels := dict "labels" $monitor.labels }}
{{- if and $monitor.enabled .Values.server.enabled }}
{{- $metadata := include "buildml.metadata" (list . "server" (printf "%s-server" .Release.Name) .Release.Namespace) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- merge (fromYaml $metadata) $labels | toYaml | nindent 2 }}
spec:
  # The alerts of deploy/prometheus expect job="buildml".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "buildml.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      interval: {{ $monitor.interval }}
      authorization:
        credentials: {name: {{ quote $monitor.tokenSecret }}, key: token}
      {{- if $monitor.tlsConfig }}
      tlsConfig: {{ toJson $monitor.tlsConfig }}
      {{- else }}
      tlsConfig:
        serverName: {{ include "buildml.serverHost" . }}
        ca:
          secret: {name: {{ include "buildml.tlsSecret" . | quote }}, key: tls.crt}
      {{- end }}
{{- end }}

{{- if and $monitor.enabled .Values.controller.enabled }}
{{- $metadata := include "buildml.metadata" (list . "controller" (printf "%s-controller" .Release.Name) .Release.Namespace) }}
{{- $selector := include "buildml.selector" (list . "controller") }}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- $selector | nindent 4 }}
  ports: [{name: health, port: 7422, targetPort: health}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- merge (fromYaml $metadata) $labels | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  endpoints: [{port: health, interval: {{ $monitor.interval }}}]
{{- end }}
