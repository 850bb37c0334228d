# Succeeds.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: hello
spec:
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.35
          command: [sh, -c, echo hello]
