{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $base := printf "%s-server" .Release.Name }}
{{- $selector := include "buildml.selector" (list . "server") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "buildml.metadata" (list . "server" $base .Release.Namespace) | nindent 2 }}
  annotations: {{ toJson $server.serviceAccountAnnotations }}
automountServiceAccountToken: false

{{- /* Each server is a StatefulSet of its own. In a shared one a standby, which is never ready, would hold up every update. */}}
{{- range $index := until (include "buildml.serverCount" . | int) }}
{{- $number := add1 $index }}
{{- $name := printf "%s%d" $base $number }}
{{- $metadata := include "buildml.metadata" (list $ "server" $name $.Release.Namespace) | nindent 2 }}
{{- $claim := eq $number 1 | ternary $server.volume.claim "" }}
{{- if not $claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- $metadata }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ $server.volume.size }}}
  {{- with $server.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- $metadata }}
spec:
  replicas: 1
  serviceName: {{ $base }}
  # An update then also replaces a Pod that is not ready.
  podManagementPolicy: Parallel
  # With OnDelete, Helm's --wait also passes over a standby.
  updateStrategy: {type: {{ include "buildml.restartsByHand" $ | empty | ternary "RollingUpdate" "OnDelete" }}}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
      buildml.dev/server: "{{ $number }}"
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
        buildml.dev/server: "{{ $number }}"
      annotations:
        {{- merge (dict "buildml.dev/settings" (include "buildml.serverSettings" $ | sha256sum)) ($server.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "buildml.podSpec" (list $ $server) | nindent 6 }}
      {{- if not $server.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{- $selector | nindent 20 }}
            {{- end }}
      {{- end }}
      serviceAccountName: {{ $base }}
      # The Pod's own first process then reaps whatever git leaves behind.
      shareProcessNamespace: true
      initContainers:
        # Only a folder that was never used gets the keys, so a revoked token does not come back.
        - name: first-keys
          {{- include "buildml.container" (list $ "server") | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              umask 077 && cd /var/lib/buildml
              test ! -e data || exit 0
              if test -e buildml.db; then
                echo "this volume has a server's files at its top; move them into a folder named data" >&2
                exit 1
              fi
              rm -rf new && mkdir new
              cp /keys/secrets.key /keys/admin.token /keys/agent.token new
              chmod 600 new/* && sync new/* new && mv new data
          resources: {{ toJson $server.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/buildml}
            - {name: keys, mountPath: /keys, readOnly: true}
      containers:
        - name: server
          {{- include "buildml.container" (list $ "server") | nindent 10 }}
          args:
            - --data-dir=/var/lib/buildml/data
            - --config=/etc/buildml/settings/server.yml
            - --listen={{ $.Values.listenAddress }}:7420
            - --http-listen={{ $.Values.listenAddress }}:7421
            - --log-format={{ $.Values.logFormat }}
          env: {{ toJson $server.env }}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: https, containerPort: 7421}
          # The first start after an upgrade may take 15 minutes to migrate a large database.
          startupProbe:
            httpGet: {scheme: HTTPS, path: /healthz, port: https}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 450
          livenessProbe:
            httpGet: {scheme: HTTPS, path: /healthz, port: https}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {scheme: HTTPS, path: /readyz, port: https}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson $server.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/buildml}
            - {name: tmp, mountPath: /tmp}
            - {name: settings, mountPath: /etc/buildml/settings, readOnly: true}
            - {name: tls, mountPath: /etc/buildml/tls, readOnly: true}
            {{- range $i, $secret := $server.secrets }}
            - {name: secret-{{ $i }}, mountPath: /etc/buildml/secrets/{{ $secret }}, readOnly: true}
            {{- end }}
            {{- range $server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: {{ $claim | default $name | quote }}}}
        - {name: tmp, emptyDir: {}}
        - {name: settings, secret: {secretName: {{ $base }}}}
        - {name: tls, secret: {secretName: {{ include "buildml.tlsSecret" $ | quote }}}}
        - {name: keys, secret: {secretName: {{ include "buildml.keysSecret" $ | quote }}}}
        {{- range $i, $secret := $server.secrets }}
        - {name: secret-{{ $i }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- range $server.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
