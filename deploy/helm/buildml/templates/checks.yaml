{{- /* The faults that values.schema.json cannot word well. All are listed at once. */ -}}
{{- $controller := .Values.controller -}}
{{- $server := .Values.server -}}
{{- $faults := list -}}

{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$" .Release.Name) -}}
{{- $faults = append $faults "the release's name must start with a letter, and have up to 40 letters, digits or \"-\"" -}}
{{- end -}}
{{- if not .Values.image.registry -}}
{{- $faults = append $faults "image.registry: set it to where you pushed buildml's images, as in registry.example/team" -}}
{{- else if regexMatch "://|@|\\s|/buildml-(agent|server)(:|$)" .Values.image.registry -}}
{{- $faults = append $faults "image.registry: write only what comes before /buildml-agent, as in registry.example/team" -}}
{{- end -}}
{{- if not (or $controller.enabled $server.enabled) -}}
{{- $faults = append $faults "there is nothing to install: set controller.enabled or server.enabled" -}}
{{- end -}}

{{- if $controller.enabled -}}
{{- if not (regexMatch "^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$" $controller.name) -}}
{{- $faults = append $faults "controller.name: use up to 63 lower-case letters, digits or \"-\"" -}}
{{- end -}}
{{- $address := "(tls://)?([-.\\w]+|\\[[0-9a-fA-F:.]+\\]):[0-9]{1,5}(@sha256:[0-9a-fA-F:]{64,95})?" -}}
{{- if not $controller.server -}}
{{- if not $server.enabled -}}
{{- $faults = append $faults "controller.server: set it to the server's address, or set server.enabled to run one here" -}}
{{- else if and $server.tls.secret (not $controller.authority) -}}
{{- $faults = append $faults "with server.tls.secret, set controller.server to a name that the certificate has; or, if it has the Services' names, set controller.authority" -}}
{{- end -}}
{{- else if not (regexMatch (printf "^%s(,%s)*$" $address $address) (nospace $controller.server)) -}}
{{- $faults = append $faults "controller.server: write HOST:PORT or HOST:PORT@sha256:HEX, as in build1:7420, with commas between several" -}}
{{- else if regexMatch "(^|,|/)(localhost|127\\.[0-9.]+|0\\.0\\.0\\.0|\\[::1?\\]):" (nospace $controller.server) -}}
{{- $faults = append $faults "controller.server: that address is each Pod's own; give one at which Pods reach the server" -}}
{{- end -}}
{{- if and $controller.joinToken $controller.joinTokenSecret -}}
{{- $faults = append $faults "set only one of controller.joinToken and controller.joinTokenSecret" -}}
{{- else if not (or $controller.joinToken $controller.joinTokenSecret $server.enabled) -}}
{{- $faults = append $faults "controller.joinToken or controller.joinTokenSecret: set one, with a token from `buildctl-ml token create NAME --role join`" -}}
{{- end -}}
{{- if contains "PRIVATE KEY" $controller.authority -}}
{{- $faults = append $faults "controller.authority: it holds a private key; give only the certificate" -}}
{{- else if and $controller.authority (not (contains "-----BEGIN CERTIFICATE-----" $controller.authority)) -}}
{{- $faults = append $faults "controller.authority: give the certificate itself, as with --set-file controller.authority=ca.pem" -}}
{{- end -}}
{{- $owned := dict "server" "controller.server" "name" "controller.name" "token_file" "controller.joinToken" "namespace" "controller.jobNamespace" "pod_template" "controller.podTemplate" "log_format" "logFormat" -}}
{{- range $key, $value := $owned -}}
{{- if hasKey ($controller.settings | default dict) $key -}}
{{- $faults = append $faults (printf "controller.settings.%s: set %s instead" $key $value) -}}
{{- end -}}
{{- end -}}
{{- range .Values.networkPolicy.close -}}
{{- if not (regexMatch "^[0-9a-fA-F:.]+/[1-9][0-9]{0,2}$" .) -}}
{{- $faults = append $faults (printf "networkPolicy.close: %q is not a range such as 203.0.113.0/24, or is every address" .) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- if $server.enabled -}}
{{- $settings := $server.settings | default dict -}}
{{- if hasKey $settings "tls" -}}
{{- $faults = append $faults "server.settings.tls: set server.tls instead" -}}
{{- end -}}
{{- if and $server.tls.secret $server.tls.names -}}
{{- $faults = append $faults "server.tls.names: they are only for a certificate that the chart makes, not for server.tls.secret" -}}
{{- end -}}
{{- if and $server.failover.enabled (not ($settings.storage | default dict).s3) -}}
{{- $faults = append $faults "server.failover: it needs a bucket, in server.settings.storage.s3" -}}
{{- else if and (hasKey $settings "failover") (not $server.failover.enabled) -}}
{{- $faults = append $faults "server.settings.failover: also set server.failover.enabled" -}}
{{- end -}}
{{- /* With a new bucket, the empty server could take the lease before the one that has the data. */ -}}
{{- with (lookup "v1" "Secret" .Release.Namespace (printf "%s-server" .Release.Name)).data -}}
{{- $before := get . "server.yml" | b64dec | fromYaml -}}
{{- if and $server.failover.enabled (not ($before.storage | default dict).s3) -}}
{{- $faults = append $faults "server.failover: the running server has no bucket yet; upgrade with server.settings.storage.s3 first, and then add failover" -}}
{{- else if and (hasKey $before "failover") (not $server.failover.enabled) -}}
{{- $faults = append $faults "server.failover: the running servers have it, and the first one's volume may be out of date; to run one server, set server.failover.servers=1" -}}
{{- end -}}
{{- end -}}
{{- /* New keys would not be the volume's, and a backup of them would unlock nothing. */ -}}
{{- $keys := include "buildml.keysSecret" . -}}
{{- $claim := printf "%s-server1" .Release.Name -}}
{{- if and (not $server.keysSecret) (lookup "v1" "PersistentVolumeClaim" .Release.Namespace $claim) (not (lookup "v1" "Secret" .Release.Namespace $keys)) -}}
{{- $faults = append $faults (printf "server.keysSecret: the claim %s is there, but not the Secret %s; name a Secret with that server's keys, or delete the claim and its data" $claim $keys) -}}
{{- end -}}
{{- if and $server.ingress.enabled (not (regexMatch "^[a-z0-9][-.a-z0-9]*$" $server.ingress.host)) -}}
{{- $faults = append $faults "server.ingress.host: set it to a host name, as in ci.example.org" -}}
{{- end -}}
{{- if .Values.serviceMonitor.enabled -}}
{{- if not .Values.serviceMonitor.tokenSecret -}}
{{- $faults = append $faults "serviceMonitor.tokenSecret: name a Secret whose key \"token\" is from `buildctl-ml token create prometheus --role read`" -}}
{{- end -}}
{{- if and $server.tls.secret (not .Values.serviceMonitor.tlsConfig) -}}
{{- $faults = append $faults "serviceMonitor.tlsConfig: with server.tls.secret, give at least the serverName that the certificate has" -}}
{{- end -}}
{{- end -}}
{{- else -}}
{{- range list "failover" "ingress" -}}
{{- if (get $server .).enabled -}}
{{- $faults = append $faults (printf "server.%s.enabled: also set server.enabled" .) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- if $faults -}}
{{- fail (printf "\n- %s" (join "\n- " $faults)) -}}
{{- end -}}
