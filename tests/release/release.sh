# shellcheck shell=bash
# The last release, built from git history, against which upgrades are tested. Source `cluster/tools.sh` first.

last_release_commit=03e73ed
# The first release that stored `flyte.org/v1`. What it stored must open in every later one too.
first_release_commit=8f60b48

# build_release COMMIT: unpacks it into the tool cache, and builds its two programs into `bin` there. The
# releases get a target folder apart from ours, because cargo cannot tell two checkouts of one workspace apart.
build_release() {
  local folder=${tool_cache:?}/release-$1
  [[ -d $folder/bin ]] && return
  git cat-file -e "$1^{commit}" || {
    echo "commit $1 is needed: in a shallow clone, run 'git fetch --unshallow'" >&2
    return 1
  }
  echo "building release $1" >&2
  # With --touch the files are newer than the other release's build, so only the dependencies are shared.
  mkdir -p "$folder" && git archive "$1" | tar -x --touch -C "$folder" && (
    cd "$folder" &&
      CARGO_INCREMENTAL=0 cargo build --quiet --locked --target-dir ../release-target -p taskaction-operator -p kubectl-taskaction &&
      mkdir -p bin.new && cp ../release-target/debug/{taskaction-operator,kubectl-taskaction} bin.new/ && mv bin.new bin
  )
}

# Sets LAST_RELEASE and FIRST_RELEASE to folders with their source and programs.
need_releases() {
  export LAST_RELEASE=$tool_cache/release-$last_release_commit FIRST_RELEASE=$tool_cache/release-$first_release_commit
  build_release "$first_release_commit" && build_release "$last_release_commit" && rm -rf "$tool_cache/release-target"
}
