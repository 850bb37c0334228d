# shellcheck shell=bash
# Puts programs on PATH, from conda-forge and through a cache of the user's. Except for Kubernetes and Helm,
# whose versions matter, a program that is already on PATH is used as it is.

tool_cache=${TASKACTION_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/taskaction-operator}

# The newest that are supported. The oldest are KUBERNETES_VERSION=1.30 and HELM_VERSION=3.17.
export KUBERNETES_VERSION=${KUBERNETES_VERSION:-1.34} HELM_VERSION=${HELM_VERSION:-4}
tool_links=$tool_cache/bin-$KUBERNETES_VERSION-$HELM_VERSION

# Whether the cluster is at least 1.MINOR.
kubernetes_has() { ((${KUBERNETES_VERSION#1.} >= $1)); }

conda_package() {
  case $1 in
    kube-apiserver | kube-controller-manager | kube-scheduler) echo "kubernetes-server=$KUBERNETES_VERSION" ;;
    kubelet | kube-proxy) echo "kubernetes-node=$KUBERNETES_VERSION" ;;
    kubectl) echo "kubernetes-client=$KUBERNETES_VERSION" ;;
    helm) echo "kubernetes-helm=$HELM_VERSION" ;;
    # 4.12 to 4.20 can reconnect to their own master in a busy loop, which starves the tests' Pods.
    weed) echo seaweedfs=4.09 ;;
    python3) echo python=3.12 ;;
    *) echo "$1" ;;
  esac
}

# need PROGRAM...: fails, saying what to install, if one cannot be had.
need() {
  local program package prefix conda
  for program; do
    package=$(conda_package "$program") prefix=$tool_cache/${package/=/-}
    if [[ ! -x $prefix/bin/$program ]]; then
      # The programs of the cluster must have the versions that were asked for.
      [[ $package != kubernetes-* ]] && command -v "$program" >/dev/null && continue
      conda=$(command -v micromamba || command -v mamba || command -v conda) || conda=false
      echo "fetching $package from conda-forge" >&2
      "$conda" create -yq -p "$prefix" --override-channels -c conda-forge "$package" >/dev/null || {
        command -v "$program" >/dev/null && echo "using $program from PATH, whatever its version" >&2 && continue
        echo "$program is needed: put it on PATH, or install micromamba (https://mamba.readthedocs.io) to have it fetched" >&2
        return 1
      }
    fi
    # Only this program: a conda prefix also holds its own libraries' tools, and sometimes a Python.
    mkdir -p "$tool_links"
    ln -sf "$prefix/bin/$program" "$tool_links/"
    [[ $PATH == "$tool_links":* ]] || export PATH=$tool_links:$PATH
  done
}

# need_from_debian PROGRAM PACKAGE...: for a program that conda-forge lacks. The first package that exists is
# unpacked, not installed.
need_from_debian() {
  local program=$1 folder=$tool_cache/$1 package
  command -v "$program" >/dev/null && return
  export PATH=$PATH:$folder/usr/bin
  [[ -x $folder/usr/bin/$program ]] || (
    mkdir -p "$folder" && cd "$folder" && { ((EUID != 0)) || apt-get update -qq; } &&
      for package in "${@:2}"; do apt-get download -qq "$package" && break; done && dpkg --extract ./*.deb . && rm ./*.deb &&
      { [[ -x usr/bin/$program ]] || wrap_unpacked "$folder" "$package" "$program"; }
  ) &>/dev/null || { echo "$program is needed: it comes from the Prometheus project (https://prometheus.io)" >&2; return 1; }
}

# wrap_unpacked FOLDER DEBIAN-NAME NAME: Debian's Alertmanager has another name, and insists on its files in /usr/share.
wrap_unpacked() {
  cat >"$1/usr/bin/$3" <<END
#!/bin/sh
exec unshare --map-root-user --mount sh -c 'mount --bind "$1/usr/share" /usr/share && exec "$1/usr/bin/$2" "\$@"' - "\$@"
END
  chmod +x "$1/usr/bin/$3"
}

need_prometheus() {
  need prometheus && need_from_debian promtool promtool prometheus && need_from_debian alertmanager prometheus-alertmanager
}

# need_flyte_sdk REQUIREMENTS: sets FLYTE_SDK to a Python environment that has them.
need_flyte_sdk() {
  export FLYTE_SDK=$tool_cache/flyte-sdk
  cmp -s "$1" "$FLYTE_SDK/requirements.txt" && return
  echo "fetching Flyte's SDK and the Dask operator" >&2
  need python3 && python3 -m venv --clear "$FLYTE_SDK" &&
    "$FLYTE_SDK/bin/pip" install --quiet --disable-pip-version-check --requirement "$1" && cp "$1" "$FLYTE_SDK/"
}

# need_engines REQUIREMENTS: sets ENGINES_SDK to a Python environment that has them, and PyTorch and Java.
need_engines() {
  local conda
  export ENGINES_SDK=$tool_cache/engines
  cmp -s "$1" "$ENGINES_SDK/requirements.txt" && return
  echo "fetching Ray, Spark and PyTorch" >&2
  conda=$(command -v micromamba || command -v mamba || command -v conda) &&
    "$conda" create -yq -p "$ENGINES_SDK" --override-channels -c conda-forge \
      python=3.12 pip pytorch-cpu=2.13 'libblas=*=*openblas' openjdk=17 >/dev/null &&
    "$ENGINES_SDK/bin/pip" install --quiet --disable-pip-version-check --requirement "$1" && cp "$1" "$ENGINES_SDK/requirements.txt"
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

# start_control_plane FOLDER-OF-THESE-SCRIPTS: sets KUBECONFIG, and `control_plane` to its process id.
start_control_plane() {
  export KUBECONFIG=$TESTBED/kubeconfig KUBECACHEDIR=$TESTBED/kubectl-cache
  unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY KUBERNETES_SERVICE_HOST "${!HELM_KUBE@}"
  "$1/control-plane" "$TESTBED" &
  export control_plane=$!
  await test -e "$TESTBED/ready"
}
