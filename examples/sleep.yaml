# Waits, with no Pod.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: sleep
spec:
  sleep: 3s
