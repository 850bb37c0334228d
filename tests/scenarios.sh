#!/usr/bin/env bash
# scenarios.sh [WORD...]: runs the scenario tests, already built, whose names have one of these words.
# Those that break nodes run one at a time, in a cluster of their own.
set -euo pipefail
scenarios=(cargo test --offline --quiet --workspace --test scenarios --)

if [[ ${1:-} != --inside ]]; then
  cluster=$(dirname "$0")/cluster
  # shellcheck source=tests/cluster/node.sh
  source "$cluster/node.sh"
  all=$("${scenarios[@]}" --list "$@" | sed -n 's/: test$//p')
  obstacle=$(node_obstacle)
  if [[ $obstacle && ! ${CI:-} ]]; then
    echo "skipping these tests, which need a real node ($obstacle):"
    sed -n '/^on_\(a_node\|many_nodes\)::/s/^/  /p' <<<"$all"
    all=$(sed '/^on_\(a_node\|many_nodes\)::/d' <<<"$all")
  fi
  mapfile -t usual < <(grep -v -e '^on_many_nodes::' -e '^$' <<<"$all")
  mapfile -t breaking < <(grep '^on_many_nodes::' <<<"$all")
  status=0
  # They mostly wait, so more of them fit than there are cores.
  ((${#usual[@]} == 0)) || "$cluster/run" "$0" --inside "${TEST_THREADS:-8}" "${usual[@]}" || status=1
  ((${#breaking[@]} == 0)) || "$cluster/run" --nodes=3 "$0" --inside 1 "${breaking[@]}" || status=1
  exit $status
fi
exec "${scenarios[@]}" --format pretty --test-threads "$2" --exact "${@:3}"
