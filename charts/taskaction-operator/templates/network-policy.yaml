{{- with .Values.networkPolicy }}{{ if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "taskaction.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "taskaction.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http}{{ if include "taskaction.secureMetrics" $ }}, {port: metrics}{{ end }}]
      {{- with .metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with .egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}{{ end }}
