{{- /* What the kubectl plugin needs of the settings, for users who may not read ConfigMaps here. It holds no secret. */}}
{{- if and .Values.rbac.create .Values.rbac.settingsReaders }}
{{- $config := include "taskaction.config" . | fromYaml }}
{{- $public := pick $config "namespaces" "targets" "defaultTargets" "allowedKinds" "runnerImage" "verdictRules" "archive" }}
{{- range $public.targets }}
{{- if or .kubeconfig .kubeconfigSecret .context }}
{{- $_ := set (unset (unset (unset . "kubeconfigSecret") "context") "allowExecAndFiles") "kubeconfig" "/elsewhere" }}
{{- end }}
{{- end }}
{{- $name := printf "%s-public" (include "taskaction.fullname" .) }}
{{- $labels := unset (include "taskaction.labels" . | fromYaml) "app.kubernetes.io/name" }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels | toYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml $public | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name | quote }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects:
  {{- range .Values.rbac.settingsReaders }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ . | quote }}}
  {{- end }}
{{- end }}
