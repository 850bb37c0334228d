# shellcheck shell=bash
# The last release, taken from git history, against which upgrades and the Rust interface are checked.
# Source `cluster/tools.sh` first.

release_commit=8f60b48

# Sets RELEASE to a folder with the release's source, which is kept in the tool cache.
need_release_source() {
  export RELEASE=${tool_cache:?}/release-$release_commit
  [[ -e $RELEASE/.unpacked ]] && return
  git cat-file -e "$release_commit^{commit}" || {
    echo "commit $release_commit is needed: in a shallow clone, run 'git fetch --unshallow'" >&2
    return 1
  }
  mkdir -p "$RELEASE" && git archive "$release_commit" | tar -x -C "$RELEASE" && touch "$RELEASE/.unpacked"
}

# Also builds its two programs, into $RELEASE/bin. They get a target folder of their own, because
# cargo cannot tell two checkouts of one workspace apart.
need_release() {
  need_release_source || return
  [[ -d $RELEASE/bin ]] && return
  echo "building release $release_commit" >&2
  (
    cd "$RELEASE" &&
      CARGO_INCREMENTAL=0 cargo build --quiet --locked --target-dir target -p taskaction-operator -p kubectl-taskaction &&
      mkdir -p bin.new && cp target/debug/{taskaction-operator,kubectl-taskaction} bin.new/ && mv bin.new bin && rm -rf target
  )
}

# cargo-semver-checks reads rustdoc's JSON, whose format follows the compiler, so its version is pinned.
need_semver_checks() {
  local version=0.51.0
  local root=${tool_cache:?}/cargo-semver-checks-$version
  export PATH=$root/bin:$PATH
  [[ -x $root/bin/cargo-semver-checks ]] && return
  echo "building cargo-semver-checks" >&2
  # Unoptimized, it builds in a third of the time and is still quick enough for crates of this size.
  CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --debug --locked --root "$root" "cargo-semver-checks@$version"
}
