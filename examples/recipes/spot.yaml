# A long run on nodes that may be taken away. Each new Pod goes on from the last checkpoint.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: checkpoints}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: flyte.org/v1
kind: TaskAction
metadata: {name: long-run}
spec:
  interruptible: true # an autoscaler may move it too
  maxRelaunches: 200 # each lost Pod counts one, and spends no retry
  deadline: 168h # timeout would start again with each Pod
  template:
    spec:
      # Add the nodeSelector and tolerations of your spot nodes here.
      terminationGracePeriodSeconds: 25 # within the cloud's notice
      volumes:
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
      containers:
        - name: main
          image: busybox:1.35
          volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
          workingDir: /checkpoints
          command:
            - sh
            - -c
            - |
              step=$(cat step 2>/dev/null || echo 0)
              first=$step
              # A rename is atomic, so a node that dies without notice leaves the last whole checkpoint.
              save() { echo $step >step.new && mv step.new step; }
              trap 'save; exit 143' TERM
              while [ $step -lt 10 ]; do
                sleep 1 & wait
                step=$((step + 1))
                save
              done
              echo "from step $first to step $step" >/dev/termination-log
