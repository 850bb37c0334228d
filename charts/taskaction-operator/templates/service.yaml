apiVersion: v1
kind: Service
metadata:
  {{- include "taskaction.metadata" . | nindent 2 }}
spec:
  # Headless, since each replica has its own metrics; one that is not ready has the ones that say why.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "taskaction.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    {{- if include "taskaction.secureMetrics" . }}
    - {name: metrics, port: 8443, targetPort: metrics}
    {{- end }}
