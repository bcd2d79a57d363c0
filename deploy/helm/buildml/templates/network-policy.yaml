{{- $policy := .Values.networkPolicy }}
{{- $namespace := include "buildml.jobNamespace" . }}
{{- $filter := printf "%s-filtered-jobs" .Release.Name }}
{{- if and .Values.controller.enabled $policy.enabled }}
{{- $selector := include "buildml.selector" (list . "job") }}

{{- /* Link-local, multicast and loopback addresses, and the clouds' metadata services. */}}
{{- $never4 := list "169.254.0.0/16" "168.63.129.16/32" "100.100.100.200/32" "224.0.0.0/3" "0.0.0.0/8" "127.0.0.0/8" }}
{{- $never6 := list "fe80::/10" "ff00::/8" "::/80" "fd00:ec2::/32" "fd20:ce::254/128" "fd00:c1::a9fe:a9fe/128" "fd00:a9fe:a9fe::1/128" "fd00:42::42/128" }}
{{- /* The ranges in which clusters have their nodes, Pods and Services. */}}
{{- $closed4 := concat $never4 (list "10.0.0.0/8" "172.16.0.0/12" "192.168.0.0/16" "100.64.0.0/10" "198.18.0.0/15") }}
{{- $closed6 := append $never6 "fc00::/7" }}
{{- range $policy.close }}
{{- if contains ":" . }}{{ $closed6 = append $closed6 . }}{{ else }}{{ $closed4 = append $closed4 . }}{{ end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "buildml.metadata" (list . "job" (printf "%s-jobs" .Release.Name) $namespace) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- $selector | nindent 6 }}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "buildml.metadata" (list . "job" $filter $namespace) | nindent 2 }}
  # A fork's Pod runs on for its grace period after an uninstall.
  annotations: {helm.sh/resource-policy: keep}
spec:
  podSelector:
    matchLabels: {{- $selector | nindent 6 }}
    matchExpressions: [{key: buildml.dev/network, operator: NotIn, values: [open]}]
  policyTypes: [Egress]
  egress:
    # A cluster's name server may be a Pod, a Service or a link-local address.
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson $closed4 }}}
        - ipBlock: {cidr: "::/0", except: {{ toJson $closed6 }}}
    # The server, which the Pod's agent calls over the job's network.
    {{- if .Values.server.enabled }}
    - ports: [{port: 7420}, {port: 7421}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "buildml.selector" (list . "server") | nindent 14 }}
    {{- end }}
    {{- $addresses := (.Values.controller.settings).pod_server | default .Values.controller.server }}
    {{- range kindIs "slice" $addresses | ternary $addresses (splitList "," (toString $addresses)) | compact }}
    {{- $address := nospace . | trimPrefix "tls://" | splitList "@" | first }}
    {{- $port := splitList ":" $address | last }}
    {{- $host := trimSuffix (print ":" $port) $address | trimAll "[]" }}
    - ports: [{port: {{ int $port }}}, {port: 7421}]
      {{- if $policy.server }}
      to: {{ toJson $policy.server }}
      {{- else if include "buildml.isAddress" $host }}
      to: [{ipBlock: {cidr: "{{ $host }}/{{ contains ":" $host | ternary 128 32 }}"}}]
      {{- else if or (eq $port "7420") (not (regexMatch "^[-.\\w]+:[0-9]+$" $address)) }}
      {{- /* A policy cannot hold a name, and nothing else is likely to listen on these ports. checks.yaml reports what is no address. */}}
      to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson $never4 }}}
        - ipBlock: {cidr: "::/0", except: {{ toJson $never6 }}}
      {{- else }}
      {{- fail (printf "\n- networkPolicy.server: say where %s is, as in [{ipBlock: {cidr: 10.1.2.3/32}}]; a policy cannot hold a name, and the port %s is too common to open everywhere" $host $port) }}
      {{- end }}
    {{- end }}
    {{- range $policy.allow }}
    - {{ toJson . }}
    {{- end }}
{{- else if and .Values.controller.enabled (lookup "networking.k8s.io/v1" "NetworkPolicy" $namespace $filter) }}
# Helm would leave the kept policy in force, so this one, which selects no Pod, takes its place.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "buildml.metadata" (list . "job" $filter $namespace) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {buildml.dev/network: unused}
  policyTypes: [Egress]
{{- end }}
