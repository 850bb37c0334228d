# Is killed for its memory once, and succeeds with four times as much.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: more-memory
spec:
  retries: 2
  retryBackoff: 1s
  onOutOfMemory: {factor: 4, limit: 1Gi}
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.35
          command: [sh, -c, sleep 2; exec dd if=/dev/zero of=/dev/null bs=64M count=1]
          resources:
            limits: {memory: 32Mi}
