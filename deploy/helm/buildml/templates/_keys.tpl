{{/*
The keys that the chart makes for its server. Each Secret's data is read back from the cluster if it
is there, so an upgrade or a new installation keeps it. Otherwise it is made once for all templates.
*/}}

{{- define "buildml.keysSecret" -}}
{{ .Values.server.keysSecret | default (printf "%s-server-keys" .Release.Name) }}
{{- end }}

{{- define "buildml.tlsSecret" -}}
{{ .Values.server.tls.secret | default (printf "%s-server-tls" .Release.Name) }}
{{- end }}

{{- define "buildml.keysData" -}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "buildml.keysSecret" .)).data -}}
{{- if not $data -}}
{{- $data = dict -}}
{{- range list "secrets.key" "admin.token" "agent.token" -}}
{{- $_ := set $data . (randBytes 32 | sha256sum | b64enc) -}}
{{- end -}}
{{- end -}}
{{ toYaml $data }}
{{- end }}

{{- define "buildml.tlsData" -}}
{{- if not (hasKey .Values.server.tls "made") -}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "buildml.tlsSecret" .)).data -}}
{{- if not $data -}}
{{- $names := list "localhost" (printf "%s-server" .Release.Name) (include "buildml.serverHost" .) -}}
{{- $addresses := list "127.0.0.1" -}}
{{- range .Values.server.tls.names -}}
{{- if include "buildml.isAddress" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end -}}
{{- end -}}
{{- /* A pin does not expire, so the certificate should outlast the installation. */ -}}
{{- $made := genSelfSignedCert "buildml" $addresses $names 10950 -}}
{{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) -}}
{{- end -}}
{{- $_ := set .Values.server.tls "made" $data -}}
{{- end -}}
{{ toYaml .Values.server.tls.made }}
{{- end }}

{{/* "@sha256:HEX" for the certificate that the chart made, and nothing for the operator's. */}}
{{- define "buildml.pin" -}}
{{- if not .Values.server.tls.secret -}}
{{- $pem := get (include "buildml.tlsData" . | fromYaml) "tls.crt" | b64dec -}}
@sha256:{{ index (splitList "-----" $pem) 2 | nospace | b64dec | sha256sum }}
{{- end -}}
{{- end }}
