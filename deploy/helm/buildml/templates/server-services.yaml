{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $base := printf "%s-server" .Release.Name }}
{{- $selector := include "buildml.selector" (list . "server") }}
{{- $metadata := include "buildml.metadata" (list . "server" $base .Release.Namespace) | nindent 2 }}
apiVersion: v1
kind: Service
metadata: {{- $metadata }}
  annotations: {{ toJson $server.service.annotations }}
spec:
  type: {{ $server.service.type }}
  {{- with $server.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  # A lone server stays in reach while it is unwell, so that an admin can mend it.
  publishNotReadyAddresses: {{ not $server.failover.enabled }}
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
    - {name: https, port: 7421, targetPort: https, appProtocol: https}

{{- /* Agents try each server, since the Service above keeps one on a lost node for about a minute. */}}
{{- if $server.failover.enabled }}
{{- range until (include "buildml.serverCount" . | int) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "buildml.metadata" (list $ "one-server" (printf "%s%d" $base (add1 .)) $.Release.Namespace) | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
    buildml.dev/server: "{{ add1 . }}"
  ports: [{name: grpc, port: 7420, targetPort: grpc}]
{{- end }}
{{- end }}

{{- with $server.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- $metadata }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ $base }}, port: {name: https}}}
{{- end }}
{{- end }}
{{- end }}
