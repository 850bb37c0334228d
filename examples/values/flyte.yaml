# Chart values for replacing the executor of a release `flyte-binary` in the namespace `flyte`.
crds:
  takeOver: true
flyte:
  enabled: true
  configMap: flyte-binary-config
  secret: flyte-binary-config-secret
  eventsUrl: http://flyte-binary-http.flyte:8090
  cacheUrl: http://flyte-binary-http.flyte:8090
