{{- define "taskaction.monitored" -}}
{{- $metadata := include "taskaction.metadata" .root | fromYaml -}}
{{- $_ := set $metadata "labels" (merge (deepCopy .labels) $metadata.labels) -}}
{{- with .suffix }}{{ $_ := set $metadata "name" (print $metadata.name .) }}{{ end -}}
{{- toYaml $metadata -}}
{{- end -}}

{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "taskaction.monitored" (dict "root" $ "labels" .labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "taskaction.selector" $ | nindent 6 }}
  endpoints:
    {{- if include "taskaction.secureMetrics" $ }}
    - port: metrics
      interval: {{ .interval }}
      scheme: https
      authorization:
        credentials: {name: {{ include "taskaction.fullname" $ }}-metrics, key: token}
      tlsConfig:
        {{- with include "taskaction.metricsSecret" $ }}
        ca:
          secret: {name: {{ . | quote }}, key: ca.crt}
        serverName: {{ include "taskaction.fullname" $ }}.{{ $.Release.Namespace }}.svc
        {{- else }}
        insecureSkipVerify: true
        {{- end }}
    {{- else }}
    - {port: http, interval: {{ .interval }}}
    {{- end }}
{{- end }}{{ end }}
{{- with .Values.monitoring.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "taskaction.monitored" (dict "root" $ "labels" .labels) | nindent 2 }}
spec:
  {{- $rules := $.Files.Get "files/alerts.yaml" }}
  {{- /* The path was once the default, and `helm upgrade --reuse-values` keeps it. */}}
  {{- $runbook := ternary "" .runbookUrl (eq .runbookUrl "docs/runbook.md") | default (include "taskaction.manual" (list $ "runbook.md")) }}
  {{- if contains "://" $runbook }}
  {{- $rules | replace "docs/runbook.md" $runbook | nindent 2 }}
  {{- else }}
  {{- $rules | replace "runbook_url:" "runbook:" | replace "docs/runbook.md" $runbook | nindent 2 }}
  {{- end }}
{{- end }}{{ end }}
{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "taskaction.monitored" (dict "root" $ "labels" .labels "suffix" "-dashboard") | nindent 2 }}
data:
  taskaction-operator.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}{{ end }}
