{{- /*
A launch holds one of the API server's seats for as long as an admission webhook takes. By default all service
accounts share the priority level workload-low, which has only 24 seats after a quiet spell. A few namespaces behind
a slow webhook would fill those, and stall the operator's other requests along with every other controller's.
*/}}
{{- if and (dig "enabled" true (.Values.flowControl | default dict)) .Values.rbac.create }}
{{- /* Unlike a role's, these names may not hold a colon. */}}
{{- $name := include "taskaction.globalName" . | replace ":" "." }}
{{- $account := dict "name" (include "taskaction.serviceAccount" .) "namespace" .Release.Namespace }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ $name }}.launches
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ dig "shares" 40 (.Values.flowControl | default dict) }}
    # Seats that were lent come back only after ten seconds.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 128, handSize: 6, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}.launches
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
spec:
  # Just ahead of the built-in service-accounts, so that an administrator's own schemas still come first.
  matchingPrecedence: 8900
  priorityLevelConfiguration: {name: "{{ $name }}.launches"}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {{ toJson $account }}}]
      resourceRules:
        - {verbs: [create], apiGroups: [""], resources: [pods], namespaces: ["*"]}
        {{- range include "taskaction.allowedKinds" . | fromYamlArray }}
        - verbs: [create]
          {{- include "taskaction.resourceOf" . | nindent 10 }}
          namespaces: ["*"]
        {{- end }}
{{- if .Values.leaderElect }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}.lease
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
spec:
  matchingPrecedence: 8900
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {{ toJson $account }}}]
      resourceRules:
        - verbs: [get, create, update]
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ .Release.Namespace | quote }}]
{{- end }}
{{- end }}
