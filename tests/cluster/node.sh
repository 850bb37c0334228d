# shellcheck shell=bash
# A real node: kube-scheduler, containerd, a kubelet, kube-proxy and CoreDNS. It needs root and cgroup v1.

controllers=(cpu cpuacct cpuset memory devices freezer blkio pids)

# Says why a node cannot run here, if it cannot.
node_obstacle() {
  local packages=(iproute2 containerd runc containernetworking-plugins iptables busybox-static buildah)
  if ((EUID != 0)); then
    echo "it needs root"
  elif [[ ! -d /sys/fs/cgroup/memory ]]; then
    echo "it needs cgroup v1"
  elif ! unshare --mount --net --pid --fork true 2>/dev/null; then
    echo "it needs namespaces of its own"
  elif ! dpkg -s "${packages[@]}" &>/dev/null &&
    ! { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -yqq "${packages[@]}"; } &>/dev/null; then
    echo "it needs Debian's ${packages[*]}"
  fi
}

child_cgroup() {
  echo "/sys/fs/cgroup/$1$(awk -F: -v c="$1" '$2==c || $2=="name="c {print $3}' /proc/self/cgroup)/${TESTBED##*/}"
}

# Pods get cgroups below the caller's own, so the caller's limits still hold for them.
enter_child_cgroups() {
  local controller child
  for controller in "${controllers[@]}" systemd; do
    child=$(child_cgroup "$controller")
    mkdir "$child"
    if [[ $controller == cpuset ]]; then
      cat "$child/../cpuset.cpus" >"$child/cpuset.cpus"
      cat "$child/../cpuset.mems" >"$child/cpuset.mems"
    fi
    echo $BASHPID >"$child/cgroup.procs"
  done
}

remove_child_cgroups() {
  local controller
  for controller in "${controllers[@]}" systemd; do
    find "$(child_cgroup "$controller")" -depth -type d -delete 2>/dev/null || true
  done
}

# isolate HOSTNAME [DISK]: runs inside new namespaces, which have no route out. What DISK gets outlasts them.
isolate() {
  hostname "$1"
  ip link set lo up
  ip link add node0 up type bridge
  ip addr add "$NODE_IP/32" dev node0
  # Without a route, the node itself could not reach a Service.
  ip route add 10.96.0.0/24 dev node0
  sysctl -qw net.ipv4.ip_forward=1
  local folder controller setting
  umount -Rl /sys/fs/cgroup
  for folder in /run /sys/fs/cgroup /var/log /var/lib/cni /var/lib/kubelet; do
    mkdir -p $folder
    if [[ ${2:-} && $folder == @(/var/log|/var/lib/kubelet) ]]; then
      mkdir -p "$2$folder"
      mount --bind "$2$folder" $folder
    else
      mount -t tmpfs tmpfs $folder
    fi
  done
  for controller in "${controllers[@]}"; do
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"
  done
  # containerd reports OOMKilled only if it finds every hierarchy mounted.
  mkdir /sys/fs/cgroup/systemd
  mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
  # The kubelet insists on three machine-wide settings, and tells a reboot by the fourth. It gets private stand-ins.
  for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 \
    "kernel/random/boot_id=$(</proc/sys/kernel/random/uuid)"; do
    local key=${setting%=*}
    echo "${setting#*=}" >"/run/${key##*/}"
    mount --bind "/run/${key##*/}" "/proc/sys/$key"
  done
  mount --make-rshared /
}

# build_images FOLDER-OF-THESE-SCRIPTS
build_images() {
  cd "$TESTBED" || exit
  mkdir -p images busybox/{bin,tmp}
  cp /bin/busybox busybox/bin/
  busybox/bin/busybox --list | grep -vx busybox | xargs -I{} ln -s busybox busybox/bin/{}
  printf 'FROM scratch\nCOPY . /\nENV PATH=/bin\n' >busybox.dockerfile
  "$1/load-image" docker.io/library/busybox:1.35 -f busybox.dockerfile busybox
  echo 'ENTRYPOINT ["/bin/sleep", "2147483647"]' >>busybox.dockerfile
  "$1/load-image" testbed.invalid/pause:1 -f busybox.dockerfile busybox
  [[ -x ${STATIC_RUNNER:-} ]] || return 0
  install -D "$STATIC_RUNNER" runner/taskaction-runner
  printf 'FROM scratch\nCOPY . /\nUSER 65532:65532\n' >runner.dockerfile
  "$1/load-image" testbed.invalid/runner:1 -f runner.dockerfile runner
}

# start_node ADDRESS-OF-COREDNS
start_node() {
  cd "$TESTBED" || exit
  mkdir -p cni
  cat >cni/pods.conflist <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "$POD_NETWORK", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
  cat >containerd.toml <<TOML
version = 2
root = "$TESTBED/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$TESTBED/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "testbed.invalid/pause:1"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$TESTBED/cni" }
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
failSwapOn: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
resolvConf: ""
serializeImagePulls: false
volumeStatsAggPeriod: 2s
clusterDNS: [$1]
clusterDomain: cluster.local
YAML
  ! kubernetes_has 34 || echo 'featureGates: {ContainerRestartRules: true}' >>kubelet.yaml
  # With several nodes, one that fails is to be noticed within seconds.
  [[ ! ${NODES:-} ]] || printf 'nodeLeaseDurationSeconds: 8\nnodeStatusUpdateFrequency: 2s\n' >>kubelet.yaml
  start containerd -c containerd.toml
  await ctr version
  local image
  for image in images/*; do ctr -n k8s.io images import "$image" >/dev/null; done
  start_kubelet
  start_kube_proxy
  await kubectl wait --for=condition=Ready "node/$(hostname)" --timeout=1s
}

start_kubelet() {
  start kubelet --kubeconfig="$KUBECONFIG" --config=kubelet.yaml --node-ip="$NODE_IP"
}

# What runs beside the control plane once there are nodes. CoreDNS is no Pod, since no image can be pulled.
start_services() {
  cd "$TESTBED" || exit
  ip addr add 10.96.0.1/32 dev node0
  start kube-scheduler --kubeconfig="$KUBECONFIG" --secure-port=0 --leader-elect=false
  cat >Corefile <<COREFILE
cluster.local:53 {
  bind $NODE_IP
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG testbed
  }
}
COREFILE
  start coredns -conf Corefile
}

start_kube_proxy() {
  # Masquerading sends replies back through the node, so the bridge needs no netfilter module. The zeros
  # leave the machine-wide connection tracking settings alone.
  start kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=iptables --masquerade-all --bind-address="$NODE_IP" \
    --iptables-localhost-nodeports=false --oom-score-adj=0 --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
}
