{{- /*
Flyte's executor works only while it holds this Lease. A Lease that we renewed would pass to it for good
during any outage of ours, so this one never expires. Uninstalling the release deletes it.
*/ -}}
{{- if and .Values.flyte.enabled (ne (toString .Values.flyte.holdExecutorLease) "false") }}
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: abf369a8.flyte.org
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
spec:
  holderIdentity: {{ include "taskaction.fullname" . }}
  leaseDurationSeconds: 2147483647
  renewTime: "2026-01-01T00:00:00.000000Z"
{{- end }}
