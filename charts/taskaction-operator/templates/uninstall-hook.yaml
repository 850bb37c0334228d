{{- /*
A finalizer that nobody will remove keeps its namespace from being deleted. This runs once the operator has lost its
permissions, so that it cannot put them back. A later install does that.
*/}}
{{- define "taskaction.hookMetadata" -}}
labels:
  {{- include "taskaction.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ .weight | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded{{ if not .keepsFailure }},hook-failed{{ end }}
{{- end -}}

{{- if and .Values.rbac.create (dig "releaseFinalizers" true (.Values.uninstall | default dict)) }}
{{- $name := printf "%s-release" (include "taskaction.fullname" . | trunc 55 | trimSuffix "-") }}
{{- $role := printf "%s:release" (include "taskaction.globalName" .) }}
{{- $kinds := include "taskaction.allowedKinds" . | fromYamlArray }}
{{- $resources := list "pods" }}
{{- range $kinds }}
{{- $rule := include "taskaction.resourceOf" . | fromYaml }}
{{- $resources = append $resources (printf "%s.%s" (first $rule.resources) (first $rule.apiGroups) | trimSuffix ".") }}
{{- end }}
{{- $namespaces := .Values.namespaces }}
{{- range .Values.targets }}
{{- if and $namespaces .namespace (not (or .kubeconfig .kubeconfigSecret)) }}{{ $namespaces = append $namespaces .namespace | uniq }}{{ end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "taskaction.hookMetadata" (dict "root" . "weight" 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  {{- include "taskaction.hookMetadata" (dict "root" . "weight" 0) | nindent 2 }}
rules:
  - {apiGroups: [flyte.org], resources: [taskactions], verbs: [list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
  {{- range $kinds }}
  - {{ include "taskaction.resourceOf" . | indent 4 | trim }}
    verbs: [list, patch]
  {{- end }}
{{- range $namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty . | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: {{ $role }}
  {{- with . }}
  namespace: {{ . | quote }}
  {{- end }}
  {{- include "taskaction.hookMetadata" (dict "root" $ "weight" 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "taskaction.hookMetadata" (dict "root" . "weight" 2 "keepsFailure" true) | nindent 2 }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 240
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- dict "securityContext" .Values.podSecurityContext | toYaml | nindent 6 }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: release
          image: {{ include "taskaction.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - /kubectl-taskaction
            - release
            - --force
            - --resources={{ join "," $resources }}
            - {{ with $namespaces }}--namespaces={{ join "," . }}{{ else }}--all-namespaces{{ end }}
          {{- range $field, $value := pick .Values "resources" "securityContext" }}
          {{- if $value }}
          {{- dict $field $value | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
{{- end }}
