{{- /*
Gives each action the record's finalizer at its creation. That spares the operator a write, and keeps the record of an
action that is deleted before the operator has seen it. Where this policy does not apply, the operator adds the finalizer.
*/}}
{{- $hasArchive := not (empty .Values.archive) }}
{{- $recordsAll := $hasArchive }}
{{- range .Values.notify }}{{ if not .namespaces }}{{ $recordsAll = true }}{{ end }}{{ end }}
{{- $version := include "taskaction.mutatingPolicyVersion" . }}
{{- if and .Values.rbac.create $recordsAll $version }}
{{- $name := printf "%s.record" (include "taskaction.globalName" . | replace ":" ".") }}
{{- $metadata := dict "name" $name "labels" (include "taskaction.labels" . | fromYaml) | toYaml }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [flyte.org], apiVersions: ["*"], operations: [CREATE], resources: [taskactions]}
    {{- with .Values.namespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
  matchConditions:
    # The operator may leave these to Flyte's executor, and would then never remove the finalizer.
    - name: not-flytes
      expression: "!has(object.spec.taskTemplate) && !has(object.spec.conditionSpec)"
    {{- if not $hasArchive }}
    - name: not-a-child
      expression: "!has(object.spec.arrayPart)"
    {{- end }}
    - name: lacks-it
      expression: "!('taskaction.flyte.org/record' in object.metadata.?finalizers.orValue([]))"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [has(object.metadata.finalizers)
            ? JSONPatch{op: "add", path: "/metadata/finalizers/-", value: "taskaction.flyte.org/record"}
            : JSONPatch{op: "add", path: "/metadata/finalizers", value: ["taskaction.flyte.org/record"]}]
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
{{- end }}
