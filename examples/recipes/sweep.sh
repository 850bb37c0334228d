#!/usr/bin/env bash
# Six tasks, two at a time. The exit code is 0 only if all have succeeded.
set -euo pipefail
for rate in 0.3 0.1 0.03 0.01 0.003 0.001; do
  # shellcheck disable=SC2016 # The container's shell expands it.
  kubectl taskaction run --detach --labels sweep=lr --concurrency lr-sweep=2 \
    --image busybox:1.35 --env RATE=$rate -- sh -c 'echo "rate=$RATE" >/dev/termination-log'
done
kubectl taskaction wait -l sweep=lr
kubectl get taskactions -l sweep=lr -o custom-columns=NAME:.metadata.name,RESULT:.status.result
