{{- define "taskaction.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "taskaction.fullname" -}}
{{- $name := include "taskaction.name" . -}}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where releases of the same name would collide. */}}
{{- define "taskaction.globalName" -}}
{{ include "taskaction.fullname" . }}:{{ .Release.Namespace }}
{{- end -}}

{{- define "taskaction.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "taskaction.fullname" .) -}}
{{- end -}}

{{- define "taskaction.selector" -}}
app.kubernetes.io/name: {{ include "taskaction.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "taskaction.labels" -}}
{{ include "taskaction.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The name, namespace and labels of an object beside the operator. */}}
{{- define "taskaction.metadata" -}}
name: {{ include "taskaction.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "taskaction.labels" . | nindent 2 }}
{{- end -}}

{{/* A role with .rules, bound to the operator: in .namespace, or cluster-wide without one. */}}
{{- define "taskaction.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $name := printf "%s:%s" (include "taskaction.globalName" .root) .purpose -}}
{{- range list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $name }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "taskaction.labels" $.root | nindent 4 }}
{{- if eq . $kind }}
rules:
  {{- $.rules | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "taskaction.serviceAccount" $.root }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* A page of the manual: its address in a published chart, which knows its source, and else its path. */}}
{{- define "taskaction.manual" -}}
{{- $chart := (first .).Chart -}}
{{- with $chart.Sources }}{{ first . }}/blob/v{{ $chart.Version }}/{{ end }}docs/{{ last . -}}
{{- end -}}

{{/* allowedKinds, and the kind of each engine that is turned on. */}}
{{- define "taskaction.allowedKinds" -}}
{{- $ofEngine := dict
  "clustered" (dict "apiVersion" "jobset.x-k8s.io/v1alpha2" "kind" "JobSet")
  "dask" (dict "apiVersion" "kubernetes.dask.org/v1" "kind" "DaskJob")
  "pytorch" (dict "apiVersion" "kubeflow.org/v1" "kind" "PyTorchJob")
  "ray" (dict "apiVersion" "ray.io/v1" "kind" "RayJob")
  "spark" (dict "apiVersion" "sparkoperator.k8s.io/v1beta2" "kind" "SparkApplication") -}}
{{- $kinds := .Values.allowedKinds | default list -}}
{{- range $engine, $isOn := .Values.engines }}{{ if $isOn }}{{ $kinds = append $kinds (get $ofEngine $engine) }}{{ end }}{{ end -}}
{{- toYaml (uniq $kinds) -}}
{{- end -}}

{{/* The group and resource of one allowed kind, as a rule names them. */}}
{{- define "taskaction.resourceOf" -}}
apiGroups: [{{ contains "/" .apiVersion | ternary (splitList "/" .apiVersion | first) "" | quote }}]
resources: [{{ .resource | default (printf "%ss" (lower .kind)) | quote }}]
{{- end -}}

{{- define "taskaction.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- define "taskaction.secureMetrics" -}}
{{- if dig "secure" true (.Values.metrics | default dict) }}true{{ end -}}
{{- end -}}

{{- define "taskaction.metricsSecret" -}}
{{- if include "taskaction.secureMetrics" . }}{{ dig "tlsSecret" "" (.Values.metrics | default dict) }}{{ end -}}
{{- end -}}

{{/* By target: each kubeconfig that is content and not a path, by the operator's own rule. */}}
{{- define "taskaction.inlineKubeconfigs" -}}
{{- $inline := dict -}}
{{- range .Values.targets -}}
{{- if regexMatch "\n|\\{|: |(^|:)[^/:][^:]{255}" (.kubeconfig | default "") }}{{ $_ := set $inline .name .kubeconfig }}{{ end -}}
{{- end -}}
{{- toYaml $inline -}}
{{- end -}}

{{- define "taskaction.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := set $config "namespaces" .Values.namespaces -}}
{{- $_ := set $config "runnerImage" ($config.runnerImage | default (include "taskaction.image" .)) -}}
{{- $_ := set $config "leaderElect" .Values.leaderElect -}}
{{- $_ := set $config "leaseName" (include "taskaction.fullname" .) -}}
{{- $_ := set $config "allowedKinds" (include "taskaction.allowedKinds" . | fromYamlArray) -}}
{{- $targets := deepCopy .Values.targets -}}
{{- $inline := include "taskaction.inlineKubeconfigs" . | fromYaml -}}
{{- range $targets }}{{ if hasKey $inline .name }}{{ $_ := set . "kubeconfig" (printf "/etc/taskaction-kubeconfigs/%s" .name) }}{{ end }}{{ end -}}
{{- $_ := set $config "targets" $targets -}}
{{- if include "taskaction.secureMetrics" . -}}
{{- $_ := set $config "secureMetricsAddr" ":8443" -}}
{{- if include "taskaction.metricsSecret" . }}{{ $_ := set $config "metricsCertDir" "/etc/taskaction-tls" }}{{ end -}}
{{- end -}}
{{- $_ := set $config "defaultTargets" .Values.defaultTargets -}}
{{- range $key, $value := pick .Values "archive" "notify" }}{{ if $value }}{{ $_ := set $config $key $value }}{{ end }}{{ end -}}
{{- if .Values.flyte.enabled -}}
{{- $flyte := dict -}}
{{- range $key, $value := pick .Values.flyte "namespaces" "storagePrefixes" "secrets" "eventsUrl" "cacheUrl" -}}
{{- if $value }}{{ $_ := set $flyte $key $value }}{{ end -}}
{{- end -}}
{{- $_ := set $config "flyte" $flyte -}}
{{- $_ := set $config "flyteConfig" (list "/etc/flyte/config.d/*.yaml") -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* The newest API version in which the cluster serves MutatingAdmissionPolicy, or nothing. */}}
{{- define "taskaction.mutatingPolicyVersion" -}}
{{- $served := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}{{ $served = . }}{{ end }}
{{- end }}
{{- $served }}
{{- end -}}
