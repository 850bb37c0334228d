{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "taskaction.globalName" . }}:view
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - {apiGroups: [flyte.org], resources: [taskactions], verbs: [get, list, watch]}
  - {apiGroups: [flyte.org], resources: [taskactions/status], verbs: [get]}
---
# Status stays the operator's: an editor cannot make an action look finished.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "taskaction.globalName" . }}:edit
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
rules:
  - apiGroups: [flyte.org]
    resources: [taskactions]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Answering a condition is a write of status, so this role is never aggregated. signal-policy.yaml limits it to that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "taskaction.globalName" . }}:signal
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
rules:
  - {apiGroups: [flyte.org], resources: [taskactions], verbs: [get]}
  - {apiGroups: [flyte.org], resources: [taskactions/status], verbs: [patch]}
{{- end }}
