# Each night the CronJob creates one action. The concurrency key keeps two nights from overlapping.
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: nightly
          restartPolicy: Never
          volumes: [{name: action, configMap: {name: nightly}}]
          containers:
            - name: submit
              image: registry.k8s.io/kubectl:v1.34.3
              args: [create, --filename=/action/report.yaml]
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
  - {apiGroups: [flyte.org], resources: [taskactions], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nightly}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nightly}
subjects: [{kind: ServiceAccount, name: nightly}]
