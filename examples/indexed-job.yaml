# Runs an indexed Job as the task. A Job needs no expressions: its rules are built in.
apiVersion: flyte.org/v1
kind: TaskAction
metadata:
  name: indexed-job
spec:
  resource:
    manifest:
      apiVersion: batch/v1
      kind: Job
      spec:
        completionMode: Indexed
        completions: 3
        parallelism: 3
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: busybox:1.35
                command: [sh, -c, echo shard $JOB_COMPLETION_INDEX]
