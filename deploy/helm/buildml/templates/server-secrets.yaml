{{- if .Values.server.enabled }}
# The settings may hold passwords.
apiVersion: v1
kind: Secret
metadata:
  {{- include "buildml.metadata" (list . "server" (printf "%s-server" .Release.Name) .Release.Namespace) | nindent 2 }}
data:
  server.yml: {{ include "buildml.serverSettings" . | b64enc }}
{{- if not .Values.server.keysSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "buildml.metadata" (list . "server" (include "buildml.keysSecret" .) .Release.Namespace) | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data: {{- include "buildml.keysData" . | nindent 2 }}
{{- end }}
{{- if not .Values.server.tls.secret }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "buildml.metadata" (list . "server" (include "buildml.tlsSecret" .) .Release.Namespace) | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data: {{- include "buildml.tlsData" . | nindent 2 }}
{{- end }}
{{- end }}
