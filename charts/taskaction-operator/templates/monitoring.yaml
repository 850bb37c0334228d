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
    - {port: http, interval: {{ .interval }}}
{{- end }}{{ end }}
{{- with .Values.monitoring.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "taskaction.monitored" (dict "root" $ "labels" .labels) | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | replace "docs/runbook.md" .runbookUrl | nindent 2 }}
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
