#!/usr/bin/env bash
# Six items, two at a time. The exit code is 0 only if all have succeeded.
set -euo pipefail
# shellcheck disable=SC2016 # The container's shell expands it.
kubectl taskaction run lr --image busybox:1.35 --matrix RATE=0.3,0.1,0.03,0.01,0.003,0.001 --parallelism 2 \
  -- sh -c 'echo "{\"rate\": $RATE}" >/dev/termination-log'
kubectl taskaction results lr --sort-by rate -o csv
