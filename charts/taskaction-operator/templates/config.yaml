{{- /* The kubectl plugin finds the settings by this label, whatever nameOverride says. */}}
{{- $metadata := include "taskaction.metadata" . | fromYaml }}
{{- $_ := set $metadata.labels "app.kubernetes.io/name" "taskaction-operator" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  config.yaml: |
    {{- include "taskaction.config" . | nindent 4 }}
{{- with include "taskaction.inlineKubeconfigs" . | fromYaml }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "taskaction.metadata" $ | nindent 2 }}
data:
  {{- range $target, $content := . }}
  {{ $target | quote }}: {{ b64enc $content }}
  {{- end }}
{{- end }}
