{{- /* With one replica a budget would either protect nothing or block every drain. */}}
{{- if and (dig "enabled" true (.Values.podDisruptionBudget | default dict)) (gt (int .Values.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "taskaction.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "taskaction.selector" . | nindent 6 }}
{{- end }}
