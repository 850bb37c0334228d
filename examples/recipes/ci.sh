#!/usr/bin/env bash
# ci.sh COMMAND...: runs it in the cluster, prints its log, and exits with its outcome.
# Exit code 2 is taken for a mistake that no retry mends. Cancelling the CI job aborts the task.
exec kubectl taskaction run --image busybox:1.35 --abort-on-interrupt \
  --retries 2 --fail-on-exit-codes 2 --deadline 30m -- "$@"
