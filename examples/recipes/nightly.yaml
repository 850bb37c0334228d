# Each night a Job runs one action, prints its log, and fails if the action does. The concurrency key keeps two
# nights from overlapping, and the deadline keeps one that hangs from blocking the next.
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      # The action has its own retries.
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: nightly
          restartPolicy: Never
          volumes: [{name: action, configMap: {name: nightly}}]
          containers:
            - name: submit
              # The operator's image, under the name that you installed.
              image: taskaction-operator:0.1.0
              command: [kubectl-taskaction, run, --filename=/action/report.yaml]
              volumeMounts: [{name: action, mountPath: /action}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nightly}
data:
  report.yaml: |
    apiVersion: flyte.org/v1
    kind: TaskAction
    metadata: {generateName: report-, labels: {schedule: nightly}}
    spec:
      retries: 2
      deadline: 20h
      concurrency: {key: nightly, limit: 1}
      ttlSecondsAfterFinished: 604800
      template:
        spec:
          containers:
            - {name: main, image: "busybox:1.35", command: [date]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nightly}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nightly}
rules:
  - {apiGroups: [flyte.org], resources: [taskactions], verbs: [create, list, watch]}
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nightly}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nightly}
subjects: [{kind: ServiceAccount, name: nightly}]
