{{- define "hook" }}
  name: {{ .name }}-wait
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: {{ .weight | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.hook }}
{{- /* Among hooks, Helm waits only for Jobs and Pods. So a Pod waits for the action, and fails if that fails. */}}
{{- $action := printf "%s-migrate-%d" .Release.Name .Release.Revision }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "hook" (dict "name" $action "weight" 0) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "hook" (dict "name" $action "weight" 0) }}
rules:
  - {apiGroups: [flyte.org], resources: [taskactions], resourceNames: [{{ $action }}], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "hook" (dict "name" $action "weight" 1) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $action }}-wait}
subjects: [{kind: ServiceAccount, name: {{ $action }}-wait}]
---
apiVersion: v1
kind: Pod
metadata: {{ include "hook" (dict "name" $action "weight" 2) }}
spec:
  serviceAccountName: {{ $action }}-wait
  restartPolicy: Never
  initContainers:
    - name: ended
      image: registry.k8s.io/kubectl:v1.34.3
      args: [wait, --for=condition=Progressing=False, --timeout=5m, taskaction/{{ $action }}]
  containers:
    - name: succeeded
      image: registry.k8s.io/kubectl:v1.34.3
      args: [wait, --for=condition=Succeeded, --timeout=0, taskaction/{{ $action }}]
{{- end }}
