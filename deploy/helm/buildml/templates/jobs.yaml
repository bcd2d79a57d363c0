{{- if .Values.controller.enabled }}
{{- $namespace := include "buildml.jobNamespace" . }}
{{- if and .Values.server.enabled (not .Values.controller.jobNamespace) }}
{{- /* The operator may have made it already, as for a pull Secret, or another release may have. */}}
{{- $found := lookup "v1" "Namespace" "" $namespace }}
{{- if or (not $found) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) .Release.Name) }}
apiVersion: v1
kind: Namespace
metadata:
  {{- include "buildml.metadata" (list . "job" $namespace "") | nindent 2 }}
  # It holds the controller's identity, by which the server knows it again.
  annotations: {helm.sh/resource-policy: keep}
---
{{- end }}
{{- end }}
# The owner of the jobs' Pods, which Kubernetes therefore deletes with the release.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "buildml.metadata" (list . "job" (printf "%s-pods" .Release.Name) $namespace) | nindent 2 }}
{{- with .Values.controller.authority }}
data:
  authority.pem: {{ quote . }}
{{- end }}
{{- end }}
