# Every limit at once. In `make demo` its first two creates meet a broken webhook, which costs it
# neither its life nor a retry.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: survivor
spec:
  retries: 2
  retryBackoff: 10s
  timeout: 1h
  queueTimeout: 30m
  deadline: 6h
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.35
          command: [sh, -c, sleep 2; echo done]
          resources:
            requests: {cpu: 0.05, memory: 16Mi}
