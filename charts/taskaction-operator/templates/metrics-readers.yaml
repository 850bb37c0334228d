{{- if include "taskaction.secureMetrics" . }}
{{- $role := printf "%s:metrics-reader" (include "taskaction.globalName" .) }}
{{- $reader := printf "%s-metrics" (include "taskaction.fullname" .) }}
{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}
{{- if .Values.monitoring.serviceMonitor.enabled }}
---
# The ServiceMonitor sends this account's token, and not Prometheus's own, which can do much more.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $reader }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $reader }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ $reader }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $reader }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
