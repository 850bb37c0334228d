# Two Pods that start and fail together. It needs JobSet's controller, and the chart's value engines.clustered=true.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: clustered
spec:
  resource:
    manifest:
      apiVersion: jobset.x-k8s.io/v1alpha2
      kind: JobSet
      spec:
        replicatedJobs:
          - name: workers
            template:
              spec:
                completions: 2
                parallelism: 2
                backoffLimit: 0
                template:
                  spec:
                    restartPolicy: Never
                    containers:
                      - name: main
                        image: busybox:1.35
                        command: [sh, -c, echo rank $JOB_COMPLETION_INDEX]
