{{/* The labels that select a component. Takes (list $ COMPONENT). */}}
{{- define "buildml.selector" -}}
app.kubernetes.io/name: buildml
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* An object's name, namespace and labels. Takes (list $ COMPONENT NAME NAMESPACE). */}}
{{- define "buildml.metadata" -}}
{{- $root := first . -}}
name: {{ index . 2 | quote }}
{{- with index . 3 }}
namespace: {{ quote . }}
{{- end }}
labels:
  {{- include "buildml.selector" (list $root (index . 1)) | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end }}

{{/* Takes (list $ "agent") or (list $ "server"). */}}
{{- define "buildml.image" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
{{ trimSuffix "/" $image.registry }}/buildml-{{ last . }}:{{ $image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* What the Pods of the controller and the server share. Takes (list $ VALUES). */}}
{{- define "buildml.podSpec" -}}
{{- $root := first . -}}
enableServiceLinks: false
securityContext: {{ toJson $root.Values.podSecurityContext }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What their containers share. Takes the same as buildml.image. */}}
{{- define "buildml.container" -}}
image: {{ include "buildml.image" . | quote }}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* "true" for an IPv4 or IPv6 address, and otherwise nothing. */}}
{{- define "buildml.isAddress" -}}
{{- if regexMatch "^([0-9.]+|[0-9a-fA-F]*:[0-9a-fA-F:.]*)$" . }}true{{ end -}}
{{- end }}

{{- define "buildml.controllerName" -}}
{{ .Values.controller.name | default .Release.Name }}
{{- end }}

{{/*
Whoever may make Pods in a namespace can mount its Secrets and volumes, so by default the controller
makes none beside the server.
*/}}
{{- define "buildml.jobNamespace" -}}
{{- $own := printf "%s-jobs" (trunc 58 .Release.Namespace) -}}
{{ .Values.controller.jobNamespace | default (ternary $own .Release.Namespace .Values.server.enabled) }}
{{- end }}

{{- define "buildml.serverHost" -}}
{{ .Release.Name }}-server.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "buildml.serverCount" -}}
{{ ternary .Values.server.failover.servers 1 .Values.server.failover.enabled | int }}
{{- end }}

{{/* "true" if an upgrade leaves the servers' Pods for the operator to replace in turn. */}}
{{- define "buildml.restartsByHand" -}}
{{- if and (gt (include "buildml.serverCount" . | int) 1) (not .Values.server.failover.restartTogether) }}true{{ end -}}
{{- end }}

{{/* The address that the controller and its Pods are given. */}}
{{- define "buildml.serverAddress" -}}
{{- if .Values.controller.server -}}
{{ nospace .Values.controller.server }}
{{- else -}}
{{- $addresses := list (printf "%s:7420" (include "buildml.serverHost" .)) -}}
{{- if .Values.server.failover.enabled -}}
{{- $addresses = list -}}
{{- range until (include "buildml.serverCount" . | int) -}}
{{- $addresses = append $addresses (printf "%s-server%d.%s.svc:7420" $.Release.Name (add1 .) $.Release.Namespace) -}}
{{- end -}}
{{- end -}}
{{ join "," $addresses }}{{ include "buildml.pin" . }}
{{- end -}}
{{- end }}

{{/* The controller's Pod template: the operator's, with what the chart's other values add. */}}
{{- define "buildml.podTemplate" -}}
{{- $own := dict "labels" (include "buildml.selector" (list . "job") | fromYaml) -}}
{{- $template := mergeOverwrite (.Values.controller.podTemplate | default dict | deepCopy) (dict "metadata" $own) -}}
{{- $spec := $template.spec | default dict -}}
{{- range .Values.image.pullSecrets -}}
{{- $_ := set $spec "imagePullSecrets" (append ($spec.imagePullSecrets | default list) (dict "name" .) | uniq) -}}
{{- end -}}
{{- $agent := dict "name" "agent" -}}
{{- $others := list -}}
{{- range $spec.containers -}}
{{- if eq (.name | default "") "agent" }}{{ $agent = . }}{{ else }}{{ $others = append $others . }}{{ end -}}
{{- end -}}
{{- $_ := set $agent "imagePullPolicy" ($agent.imagePullPolicy | default .Values.image.pullPolicy) -}}
{{- if .Values.controller.authority -}}
{{- $volume := dict "name" "authority" "configMap" (dict "name" (printf "%s-pods" .Release.Name)) -}}
{{- $mount := dict "name" "authority" "mountPath" "/etc/buildml-authority" "readOnly" true -}}
{{- $variable := dict "name" "SSL_CERT_FILE" "value" "/etc/buildml-authority/authority.pem" -}}
{{- $_ := set $spec "volumes" (append ($spec.volumes | default list) $volume) -}}
{{- $_ := set $agent "volumeMounts" (append ($agent.volumeMounts | default list) $mount) -}}
{{- $_ := set $agent "env" (append ($agent.env | default list) $variable) -}}
{{- end -}}
{{- $_ := set $spec "containers" (prepend $others $agent) -}}
{{ toYaml (set $template "spec" $spec) }}
{{- end }}

{{- define "buildml.controllerSettings" -}}
{{- $own := dict "agent_image" (include "buildml.image" (list . "agent")) "pod_template" "pod-template.yml" -}}
{{ toYaml (mergeOverwrite $own (.Values.controller.settings | default dict | deepCopy)) }}
{{- end }}

{{- define "buildml.serverSettings" -}}
{{- $server := .Values.server -}}
{{- $host := ternary $server.ingress.host (printf "%s:7421" (include "buildml.serverHost" .)) $server.ingress.enabled -}}
{{- $tls := dict "certificate_file" "/etc/buildml/tls/tls.crt" "key_file" "/etc/buildml/tls/tls.key" -}}
{{- $own := dict "public_url" (printf "https://%s" $host) "tls" $tls -}}
{{- if $server.failover.enabled }}{{ $_ := set $own "failover" dict }}{{ end -}}
{{ toYaml (mergeOverwrite $own ($server.settings | default dict | deepCopy)) }}
{{- end }}
