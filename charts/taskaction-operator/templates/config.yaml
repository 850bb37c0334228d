apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "taskaction.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "taskaction.config" . | nindent 4 }}
