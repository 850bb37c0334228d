# shellcheck shell=bash
# Puts programs on PATH: those already there, else conda-forge's, kept in a cache of the user's.

tool_cache=${TASKACTION_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/taskaction-operator}

conda_package() {
  case $1 in
    kube-apiserver | kube-controller-manager | kube-scheduler) echo kubernetes-server=1.34 ;;
    kubelet | kube-proxy) echo kubernetes-node=1.34 ;;
    kubectl) echo kubernetes-client=1.34 ;;
    helm) echo kubernetes-helm ;;
    weed) echo seaweedfs ;;
    python3) echo python=3.12 ;;
    *) echo "$1" ;;
  esac
}

# need PROGRAM...: fails, saying what to install, if one cannot be had.
need() {
  local program package prefix conda
  for program; do
    package=$(conda_package "$program") prefix=$tool_cache/${package%%=*}
    if [[ ! -x $prefix/bin/$program ]]; then
      command -v "$program" >/dev/null && continue
      conda=$(command -v micromamba || command -v mamba || command -v conda) || conda=false
      echo "fetching $package from conda-forge" >&2
      "$conda" create -yq -p "$prefix" --override-channels -c conda-forge "$package" >/dev/null || {
        echo "$program is needed: put it on PATH, or install micromamba (https://mamba.readthedocs.io) to have it fetched" >&2
        return 1
      }
    fi
    # Only this program: a conda prefix also holds its own libraries' tools, and sometimes a Python.
    mkdir -p "$tool_cache/bin"
    ln -sf "$prefix/bin/$program" "$tool_cache/bin/"
    [[ $PATH == "$tool_cache/bin":* ]] || export PATH=$tool_cache/bin:$PATH
  done
}

# conda-forge's Prometheus comes without promtool, so it is unpacked from Debian's, not installed.
need_promtool() {
  local folder=$tool_cache/promtool
  command -v promtool >/dev/null && return
  export PATH=$PATH:$folder/usr/bin
  [[ -x $folder/usr/bin/promtool ]] || (
    mkdir -p "$folder" && cd "$folder" && { ((EUID != 0)) || apt-get update -qq; } &&
      { apt-get download -qq promtool || apt-get download -qq prometheus; } && dpkg --extract ./*.deb . && rm ./*.deb
  ) &>/dev/null || { echo "promtool is needed: it comes with Prometheus (https://prometheus.io)" >&2; return 1; }
}

# need_flyte_sdk REQUIREMENTS: sets FLYTE_SDK to a Python environment that has them.
need_flyte_sdk() {
  export FLYTE_SDK=$tool_cache/flyte-sdk
  cmp -s "$1" "$FLYTE_SDK/requirements.txt" && return
  echo "fetching Flyte's SDK and the Dask operator" >&2
  need python3 && python3 -m venv --clear "$FLYTE_SDK" &&
    "$FLYTE_SDK/bin/pip" install --quiet --disable-pip-version-check --requirement "$1" && cp "$1" "$FLYTE_SDK/"
}

# await COMMAND...: repeats it until it succeeds; after 90 s shows the logs in $TESTBED and exits.
await() {
  local deadline=$((SECONDS + 90))
  until "$@" &>/dev/null; do
    if ((SECONDS > deadline)); then
      tail -n 5 "$TESTBED"/*.log >&2
      echo "gave up waiting for: $*" >&2
      exit 1
    fi
    sleep 0.2
  done
}

# start PROGRAM ARGUMENT...: runs it in the background, with its log and process id in $TESTBED.
start() {
  "$@" >>"$TESTBED/$1.log" 2>&1 </dev/null &
  echo $! >"$TESTBED/$1.pid"
}
