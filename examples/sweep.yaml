# Six items, three at a time. `kubectl taskaction results sweep --sort-by loss` compares them.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: sweep
spec:
  array:
    matrix: {DEPTH: [2, 4, 8], WIDTH: [16, 32]}
    parallelism: 3
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.35
          command: [sh, -c, 'echo "{\"loss\": $(expr 1024 / $DEPTH / $WIDTH)}" >/dev/termination-log']
