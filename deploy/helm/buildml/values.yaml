# docs/kubernetes.md has examples.

image:
  # Required: where you pushed the images buildml-agent and buildml-server.
  registry: ""
  # By default, the chart's version of buildml.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Jobs' Pods get them too, and can pull whatever they open.
  pullSecrets: []

# The controller joins the cluster to a server, as the agent of one pool.
controller:
  enabled: true
  # Its name in the fleet. By default, the release's.
  name: ""
  # HOST:PORT or HOST:PORT@sha256:HEX, with commas for standbys. By default, the chart's own server.
  server: ""
  # In PEM, the private authority of a server that is not pinned. It replaces the system's.
  authority: ""
  # The join token, which decides the pool, or the name of a Secret that has it under the key "token".
  joinToken: ""
  joinTokenSecret: ""
  # Where jobs' Pods run. By default this is the release's namespace or, with the chart's own
  # server, a new one that has "-jobs" added to that name.
  jobNamespace: ""
  # The settings and the Pod template of docs/pod-templates.md.
  settings: {}
  podTemplate: {}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  # These are for the controller's own Pod. Those of jobs follow podTemplate.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

# Keeps connections out of jobs' Pods, and keeps branches and forks off private addresses.
networkPolicy:
  enabled: true
  # Further ranges to close, such as those of nodes or Pods that have public addresses.
  close: []
  # Further egress rules of a NetworkPolicy, as for a proxy or a package index.
  allow: []
  # Where controller.server is, as a NetworkPolicy's peers, if that is a name and not an address.
  server: []

server:
  enabled: false
  # The settings of docs/configuration.md. They are stored in a Secret.
  settings: {}
  # Names of Secrets, whose keys become the files /etc/buildml/secrets/NAME/KEY.
  secrets: []
  # A Secret with secrets.key, admin.token and agent.token, for the first start. By default the
  # chart makes one, and keeps it when it is uninstalled.
  keysSecret: ""
  tls:
    # A Secret with tls.crt and tls.key. By default the chart makes one likewise, and pins it.
    secret: ""
    # Further host names and addresses for the certificate that the chart makes.
    names: []
  # The claim of each server, which is kept when the chart is uninstalled.
  volume:
    size: 100Gi
    storageClass: ""
    # A claim of your own, for the first server.
    claim: ""
  # Needs settings.storage.s3. settings.failover has the rest.
  failover:
    enabled: false
    servers: 2
    # By default an upgrade restarts none of several servers, and you delete their Pods in turn.
    # With this it restarts all at once, and Helm's --wait never ends.
    restartTogether: false
  service:
    type: ClusterIP
    annotations: {}
    loadBalancerSourceRanges: []
  # For the HTTP port: pages, package indexes and webhooks.
  ingress:
    enabled: false
    host: ""
    className: ""
    # The Secret with the certificate for host. By default, the ingress controller's own.
    tlsSecret: ""
    # The server speaks only TLS, and takes large uploads.
    annotations:
      nginx.ingress.kubernetes.io/backend-protocol: HTTPS
      nginx.ingress.kubernetes.io/proxy-body-size: "0"
      nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  serviceAccountAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  # By default, servers prefer different zones and nodes.
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  # For the server: a Secret with a read token under the key "token".
  tokenSecret: ""
  # How Prometheus checks a certificate from server.tls.secret.
  tlsConfig: {}
  interval: 30s
  labels: {}

# Of the controller and the server. Use "[::]" in a cluster that has only IPv6.
listenAddress: 0.0.0.0
# text or json
logFormat: text
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
