# It waits in the LocalQueue `team` of its namespace, until Kueue has a quarter of a CPU for it.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: queued
  labels: {kueue.x-k8s.io/queue-name: team}
spec:
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.35
          command: [echo, admitted]
          resources: {requests: {cpu: 250m}}
