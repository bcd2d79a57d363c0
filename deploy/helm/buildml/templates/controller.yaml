{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
{{- $name := printf "%s-controller" .Release.Name }}
{{- $metadata := include "buildml.metadata" (list . "controller" $name .Release.Namespace) | nindent 2 }}
{{- $selector := include "buildml.selector" (list . "controller") }}
{{- $files := dict "controller.yml" (include "buildml.controllerSettings" .) "pod-template.yml" (include "buildml.podTemplate" .) }}
{{- with $controller.authority }}{{ $_ := set $files "authority.pem" . }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata }}
data: {{- toYaml $files | nindent 2 }}
{{- with $controller.joinToken }}
---
apiVersion: v1
kind: Secret
metadata: {{- $metadata }}
data:
  token: {{ b64enc . }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        {{- /* The controller reads its settings only when it starts. */}}
        {{- merge (dict "buildml.dev/settings" (toJson $files | sha256sum)) ($controller.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "buildml.podSpec" (list . $controller) | nindent 6 }}
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: true
      containers:
        - name: controller
          {{- include "buildml.container" (list . "agent") | nindent 10 }}
          args:
            - cluster
            - --config=/etc/buildml/settings/controller.yml
            - {{ printf "--server=%s" (include "buildml.serverAddress" .) | quote }}
            - --name={{ include "buildml.controllerName" . }}
            - --token-file=/etc/buildml/join/token
            - --namespace={{ include "buildml.jobNamespace" . }}
            - --owner={{ .Release.Name }}-pods
            - --health-listen={{ .Values.listenAddress }}:7422
            - --log-format={{ .Values.logFormat }}
          {{- if $controller.authority }}
          env: [{name: SSL_CERT_FILE, value: /etc/buildml/settings/authority.pem}]
          {{- end }}
          ports: [{name: health, containerPort: 7422}]
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson $controller.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/buildml/settings, readOnly: true}
            - {name: join, mountPath: /etc/buildml/join, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
        - name: join
          secret:
            {{- if or $controller.joinToken $controller.joinTokenSecret }}
            secretName: {{ $controller.joinTokenSecret | default $name | quote }}
            items: [{key: token, path: token}]
            {{- else }}
            secretName: {{ include "buildml.keysSecret" . | quote }}
            items: [{key: agent.token, path: token}]
            {{- end }}
{{- end }}
