# Flyte's config for flyte-control-plane, which fills in the words in capitals that name its variables.
logger: {level: 3}
runs:
  server: {host: 0.0.0.0, port: 8090}
  storagePrefix: s3://flyte-data
  database:
    # The pool that Flyte's chart sets. Without one, PostgreSQL starts a process for every query.
    maxIdleConnections: 10
    maxOpenConnections: 100
    connMaxLifeTime: 1h
    postgres: {host: NODE_IP, port: 5432, dbname: flyte, username: postgres, password: unused, options: sslmode=disable}
actions:
  kubernetes: {namespace: flyte, kubeconfig: KUBECONFIG}
executor: {leaderElect: true, cluster: here, metricsBindAddress: "0", healthProbeBindAddress: "0"}
webhook:
  localCert: true
  certDir: FLYTE_DIR/certs
  serviceName: flyte-pod-webhook
  servicePort: 443
  secretManagerTypes: [Embedded]
  embeddedSecretManagerConfig:
    type: K8s
    k8sConfig: {namespace: flyte}
    fileMountInitContainer: {image: "docker.io/library/busybox:1.35"}
storage:
  type: stow
  container: flyte-data
  stow:
    kind: s3
    config: {auth_type: accesskey, access_key_id: key, secret_key: secret, region: us-east-1, endpoint: "http://NODE_IP:8333", disable_ssl: "true"}
plugins:
  logs:
    kubernetes-enabled: false
    templates: [{displayName: Logs, templateUris: ["https://logs.invalid/{{.namespace}}/{{.podName}}/{{.containerName}}"]}]
  ray:
    dashboardURLTemplate: {displayName: Ray, templateUris: ["https://ray.invalid/{{.rayClusterName}}/{{.rayJobID}}"]}
  spark:
    spark-history-server-url: https://history.invalid
    logs: {mixed: {kubernetes-url: "https://logs.invalid"}}
  k8s:
    image-pull-backoff-grace-period: 5s
    default-cpus: 10m
    default-memory: 500Mi
    default-pod-template-name: default
    interruptible-tolerations: [{key: spot, operator: Exists}]
    co-pilot: {image: "testbed.invalid/copilot:1", cpu: 10m, storage-config-secret-name: copilot-storage}
    # A list of one-entry maps, because Flyte turns the keys of a plain map into lower case.
    default-env-vars:
      - _U_EP_OVERRIDE: "NODE_IP:8090"
      - _U_INSECURE: "true"
      - _U_USE_ACTIONS: "1"
      - FLYTE_AWS_ENDPOINT: "http://NODE_IP:8333"
      - FLYTE_AWS_ACCESS_KEY_ID: key
      - FLYTE_AWS_SECRET_ACCESS_KEY: secret
      - FLYTE_DISABLE_SENTRY: "true"
