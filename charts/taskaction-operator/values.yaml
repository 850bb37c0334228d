image:
  # A published chart names the published image. In a clone, build the Dockerfile and name your own.
  repository: taskaction-operator
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The standby takes over when the leader stops. More than one needs leaderElect.
replicas: 2
leaderElect: true

# Lets a drain evict only one replica at a time.
podDisruptionBudget:
  enabled: true

# Gives launches a priority level of their own in the API server, so that a slow webhook holds up nothing else,
# and puts the Lease in leader-election. Like the roles, these are left out if rbac.create is false.
flowControl:
  enabled: true
  # 40 is 85 of an API server's default 600 seats. They are not lent to other levels.
  shares: 40

# Closes the operator's Pods to everything but their metrics and probes.
networkPolicy:
  enabled: false
  # The peers that may read metrics, as in a NetworkPolicy's `from`. Empty means anyone.
  metricsFrom: []
  # If there are rules here, only they are allowed. Include DNS, the API server, each target, and Flyte's
  # services, store and connectors.
  egress: []

# The namespaces to serve and to get permissions in. Empty means all.
namespaces: []

# The operator's settings file: see docs/configuration.md.
config:
  logFormat: json

# Places to run besides `local`, and those of actions that name none: see docs/targets.md.
# The chart grants what each needs in this cluster.
targets: []
defaultTargets: []

# Where the record of each action goes: see docs/record.md. Credentials come from env, envFrom or volumes.
archive: {} # such as {url: "s3://records/prod"}
notify: [] # such as [{url: "https://hooks.example.com/tasks", on: [failed]}]

# The kinds that spec.resource may create: see docs/plugins.md. The operator is granted these.
# Add `resource:` where the plural is not the kind in lower case with an s.
allowedKinds:
  - {apiVersion: batch/v1, kind: Job}

# Each allows its kind, for Flyte's tasks and for spec.resource. Its own operator must be installed.
engines:
  clustered: false # JobSet
  dask: false # DaskJob
  pytorch: false # PyTorchJob
  ray: false # RayJob
  spark: false # SparkApplication

# For replacing Flyte's executor: see docs/flyte.md.
flyte:
  enabled: false
  # The ConfigMap and the Secret of Flyte's config files, in this release's namespace.
  configMap: ""
  secret: ""
  # Any others that Flyte mounts: its inlineConfigMap, inlineSecretRef and extraInline*Refs.
  extraConfigMaps: []
  extraSecrets: []
  # Hold the Lease of Flyte's executor for good, so that it stays parked whatever its role allows.
  holdExecutorLease: true
  # It must include Flyte's actions.kubernetes.namespace.
  namespaces: [flyte]
  # Default: the bucket and runs.storagePrefix in Flyte's config.
  storagePrefixes: []
  # `native` lets the operator read Secrets in the namespaces above.
  secrets: webhook
  eventsUrl: ""
  cacheUrl: ""

metrics:
  # TLS on port 8443, and only for a Kubernetes token that may get /metrics. If false, anyone can read them on port 8080.
  secure: true
  # A Secret with tls.crt, tls.key and ca.crt, for <full name>.<namespace>.svc. Default: a self-signed certificate.
  tlsSecret: ""

# See docs/monitoring.md. The first two need the Prometheus Operator's CRDs.
monitoring:
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  prometheusRule:
    enabled: false
    labels: {}
    # Each alert links to its section of this page. Default: the runbook of a published chart's own version.
    runbookUrl: ""
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

crds:
  # An upgrade updates the CRD. An uninstall keeps it, and so every TaskAction.
  install: true
  # A CRD that kubectl or another chart installed is left alone, unless this is set and Helm is
  # given --take-ownership.
  takeOver: false

uninstall:
  # A hook removes the operator's finalizers, so that namespaces can be deleted afterwards. It needs rbac.create.
  releaseFinalizers: true

rbac:
  create: true
  # Let the built-in view, edit and admin roles cover TaskActions.
  aggregate: true
  # The groups whose kubectl plugin may read the targets, the allowed kinds and the archive's URL.
  settingsReaders: [system:authenticated]
  # Added to the operator's role in the namespaces that it serves.
  extraRules: []

serviceAccount:
  create: true
  # Default: the release's full name.
  name: ""
  annotations: {}

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Default: replicas prefer different nodes.
affinity: {}
env: []
envFrom: []
volumes: []
volumeMounts: []

nameOverride: ""
fullnameOverride: ""
