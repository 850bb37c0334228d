# Tries the target `east` and then its own cluster. The operator's settings must name `east`, as
# values/targets.yaml does. In `make demo` the operator may not read that target's Secret.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: failover
spec:
  targets: [east, local]
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.35
          command: [sh, -c, sleep 1; echo done]
