# shellcheck shell=bash disable=SC2034
# Where a release goes. GitHub Actions sets these variables, so a fork publishes under its own name.

: "${GITHUB_REPOSITORY:?must be OWNER/NAME}"
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
source_url=${GITHUB_SERVER_URL:-https://github.com}/$GITHUB_REPOSITORY
# Registries take only lower case.
registry=${REGISTRY:-ghcr.io/$(tr '[:upper:]' '[:lower:]' <<<"${GITHUB_REPOSITORY%/*}")}
image=$registry/taskaction-operator
# It has a folder of programs for each platform, such as linux-amd64, and `assets` for what is published.
out=${RELEASE_DIR:-target/publish}

if [[ ${GITHUB_REF_TYPE:-} == tag && $GITHUB_REF_NAME != "v$version" ]]; then
  echo "the tag is $GITHUB_REF_NAME, but the version in Cargo.toml is $version" >&2
  exit 1
fi
