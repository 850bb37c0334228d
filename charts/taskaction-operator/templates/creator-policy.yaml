{{- /*
Keeps the annotation that names an action's creator true. The operator copies it to an array's children, and whoever
may impersonate any user, as a backup tool may, could have created the action in that name anyway.
*/}}
{{- define "taskaction.creatorPolicy" -}}
failurePolicy: {{ .onFailure }}
matchConstraints:
  resourceRules:
    - {apiGroups: [flyte.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [taskactions]}
matchConditions:
  - name: not-the-operator
    expression: request.userInfo.username != "system:serviceaccount:{{ .root.Release.Namespace }}:{{ include "taskaction.serviceAccount" .root }}"
variables:
  - name: claimed
    expression: object.metadata.?annotations[?"taskaction.flyte.org/created-by"].orValue("")
  - name: actual
    expression: >-
      request.operation == "CREATE" ? request.userInfo.username
      : oldObject.metadata.?annotations[?"taskaction.flyte.org/created-by"].orValue("")
  - name: isTrusted
    expression: authorizer.group("").resource("users").check("impersonate").allowed()
{{- end -}}

{{- if .Values.rbac.create }}
{{- $name := printf "%s.creator" (include "taskaction.globalName" . | replace ":" ".") }}
{{- $metadata := dict "name" $name "labels" (include "taskaction.labels" . | fromYaml) | toYaml }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  {{- include "taskaction.creatorPolicy" (dict "root" . "onFailure" "Fail") | nindent 2 }}
  validations:
    - expression: variables.claimed == variables.actual || (request.operation == "CREATE" && variables.claimed == "") || variables.isTrusted
      message: the annotation taskaction.flyte.org/created-by must be your own name, and cannot be changed
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- with include "taskaction.mutatingPolicyVersion" . }}
---
apiVersion: {{ . }}
kind: MutatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  {{- include "taskaction.creatorPolicy" (dict "root" $ "onFailure" "Ignore") | nindent 2 }}
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.claimed != "" || variables.actual == "" ? [] : [has(object.metadata.annotations)
            ? JSONPatch{op: "add", path: "/metadata/annotations/taskaction.flyte.org~1created-by", value: variables.actual}
            : JSONPatch{op: "add", path: "/metadata/annotations", value: {"taskaction.flyte.org/created-by": variables.actual}}]
---
apiVersion: {{ . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
{{- end }}
{{- end }}
