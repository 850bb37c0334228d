# An account that may run tasks in one namespace, follow them and abort them, and nothing else.
# `kubectl create token ci` gives its token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ci}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ci}
rules:
  - {apiGroups: [flyte.org], resources: [taskactions], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ci}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ci}
subjects: [{kind: ServiceAccount, name: ci}]
