# The task writes its files to /out. When it has succeeded, a second container uploads them.
# The Secret `bucket` has AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and BUCKET_URL.
apiVersion: flyte.org/v1
kind: TaskAction
metadata: {name: outputs}
spec:
  deadline: 2h
  template:
    spec:
      volumes: [{name: out, emptyDir: {}}]
      initContainers:
        - name: task
          image: busybox:1.35
          command: [sh, -c, "echo 0.93 >/out/accuracy.txt"]
          volumeMounts: [{name: out, mountPath: /out}]
      containers:
        - name: upload
          image: curlimages/curl:8.11.1
          command:
            - sh
            - -ec
            - |
              for file in /out/*; do
                curl --fail --silent --show-error --retry 5 --upload-file "$file" \
                  --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
                  --header x-amz-content-sha256:UNSIGNED-PAYLOAD "$BUCKET_URL/$TASKACTION_NAME/"
              done
              echo "$BUCKET_URL/$TASKACTION_NAME/" >/dev/termination-log
          envFrom: [{secretRef: {name: bucket}}]
          volumeMounts: [{name: out, mountPath: /out}]
