#!/usr/bin/env bash
# Runs the scenario tests, already built, inside `cluster/run`. Arguments go to the test harness.
set -euo pipefail
scenarios=(cargo test --offline --quiet --workspace --test scenarios --)
skip=()
if [[ ! ${NODE_IP:-} ]]; then
  echo "skipping these tests, which need a real node:"
  "${scenarios[@]}" --list on_a_node:: | sed -n 's/\(.*\): test$/  \1/p'
  skip=(--skip on_a_node::)
fi
# They mostly wait, so more of them fit than there are cores.
exec "${scenarios[@]}" --format pretty --test-threads "${TEST_THREADS:-8}" ${skip[@]+"${skip[@]}"} "$@"
