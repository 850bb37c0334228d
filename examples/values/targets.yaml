# Chart values for two more places to run. The same keys work in the operator's --config file.
targets:
  - name: east
    kubeconfigSecret: {namespace: ops, name: east, key: kubeconfig}
    namespace: batch
    allowedNamespaces: ["*"]
  - name: spot
    allowedNamespaces: ["*"]
    podOverrides:
      nodeSelector: {pool: spot}
    unschedulableAfter: 2m
