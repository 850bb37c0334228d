apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  # What an action runs cannot be edited, so each revision has one of its own.
  name: {{ .Release.Name }}-migrate-{{ .Release.Revision }}
  {{- if .Values.hook }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
  {{- end }}
spec:
  deadline: 4m
  template:
    spec:
      containers:
        - {name: main, image: "busybox:1.35", command: [sh, -c, {{ .Values.migration | quote }}]}
