{{- /*
RBAC cannot tell the fields of status apart, so the role `signal` could make any action look finished. That role may
only patch status, while controllers may update it. This policy holds the former to answering a condition.
*/}}
{{- if .Values.rbac.create }}
{{- $name := printf "%s.signal" (include "taskaction.globalName" . | replace ":" ".") }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [flyte.org], apiVersions: ["*"], operations: [UPDATE], resources: [taskactions/status]}
  matchConditions:
    # The first test spares each of the operator's writes a call to the authorizer.
    - name: not-a-controller
      expression: >-
        request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:{{ include "taskaction.serviceAccount" . }}"
        && !authorizer.requestResource.check("update").allowed()
  variables:
    - {name: before, expression: "has(oldObject.status) ? dyn(oldObject.status) : dyn({})"}
    - {name: after, expression: "has(object.status) ? dyn(object.status) : dyn({})"}
  validations:
    - expression: has(object.spec.conditionSpec) && !has(variables.before.signalValue)
      message: only a condition that has no answer yet can be signalled
    - expression: >-
        variables.before.all(field, field in variables.after) && variables.after.all(field,
          field in ["signalValue", "signalledBy", "signalledAt"]
          || field in variables.before && variables.before[field] == variables.after[field])
      message: a signal may set only signalValue, signalledBy and signalledAt
    - expression: "!has(variables.after.signalledBy) || variables.after.signalledBy == request.userInfo.username"
      message: signalledBy must be your own name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "taskaction.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
