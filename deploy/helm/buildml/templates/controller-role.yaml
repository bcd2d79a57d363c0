{{- if .Values.controller.enabled }}
{{- $name := printf "%s-controller" .Release.Name }}
{{- /* Releases of one name in two namespaces must not share these. */}}
{{- $role := printf "%s:%s" .Release.Namespace $name }}
{{- $inJobs := include "buildml.metadata" (list . "controller" $role (include "buildml.jobNamespace" .)) | nindent 2 }}
{{- $inCluster := include "buildml.metadata" (list . "controller" $role "") | nindent 2 }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "buildml.metadata" (list . "controller" $name .Release.Namespace) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $inJobs }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  # Each Pod's credential, which the controller cannot read back.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [buildml-identity-{{ include "buildml.controllerName" . }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Release.Name }}-pods]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $inJobs }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $role }}}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- $inCluster }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- $inCluster }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects: {{ $subjects }}
{{- end }}
