# Needs a Secret that does not exist. Where an admission webhook checks that, as in `make demo`, the
# action fails at once with the webhook's words and spends none of its retries. Elsewhere the Pod
# cannot start, and the action fails after a minute with the kubelet's.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: denied
spec:
  retries: 5
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.35
          command: [sh, -c, echo never]
          env:
            - name: TOKEN
              valueFrom:
                secretKeyRef: {name: test1, key: token}
