{{- define "taskaction.workRules" -}}
- {apiGroups: [flyte.org], resources: [taskactions], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [flyte.org], resources: [taskactions/status], verbs: [update]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{ include "taskaction.workloadRules" . }}
{{- end -}}

{{- define "taskaction.workloadRules" -}}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
{{- if .Values.archive }}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list]}
{{- range include "taskaction.allowedKinds" . | fromYamlArray }}
- {{ include "taskaction.resourceOf" . | indent 2 | trim }}
  verbs: [get, list, watch, create, patch, delete]
{{- end }}
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "taskaction.clusterRules" -}}
# To notice a CRD that would drop our status fields.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [taskactions.flyte.org]
  verbs: [list, watch]
# To tell whether the node of a Pod that will not stop is gone.
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- if include "taskaction.secureMetrics" . }}
# To tell who reads the metrics, and whether they may.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- end -}}

{{- define "taskaction.flyteRules" -}}
- {apiGroups: [""], resources: [podtemplates], verbs: [get]}
{{- if eq .Values.flyte.secrets "native" }}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}
{{- end -}}

{{- define "taskaction.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "taskaction.fullname" . }}]
  verbs: [get, update]
{{- end -}}

{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "taskaction.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
  annotations:
    {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
{{- end }}
{{- if .Values.rbac.create }}
{{- include "taskaction.grant" (dict "root" . "purpose" "cluster" "rules" (include "taskaction.clusterRules" .)) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "taskaction.grant" (dict "root" $ "purpose" "work" "namespace" . "rules" (include "taskaction.workRules" $)) }}
{{- end }}
{{- range .Values.targets }}
{{- $purpose := printf "target:%s" .name }}
{{- with .kubeconfigSecret }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list .name) "verbs" (list "list" "watch") }}
{{- include "taskaction.grant" (dict "root" $ "purpose" $purpose "namespace" .namespace "rules" (list $rule | toYaml)) }}
{{- end }}
{{- if and .namespace $.Values.namespaces (not (or .kubeconfig .kubeconfigSecret)) }}
{{- include "taskaction.grant" (dict "root" $ "purpose" $purpose "namespace" .namespace "rules" (include "taskaction.workloadRules" $)) }}
{{- end }}
{{- end }}
{{- if .Values.flyte.enabled }}
{{- range .Values.flyte.namespaces }}
{{- include "taskaction.grant" (dict "root" $ "purpose" "flyte" "namespace" . "rules" (include "taskaction.flyteRules" $)) }}
{{- end }}
{{- end }}
{{- if .Values.leaderElect }}
{{- include "taskaction.grant" (dict "root" . "purpose" "lease" "namespace" .Release.Namespace "rules" (include "taskaction.leaseRules" .)) }}
{{- end }}
{{- end }}
