#!/usr/bin/env bash
# Runs a command beside two one-node, dual-stack Kubernetes clusters, a and b, with real pods.
#   nodes.sh LOG_DIR COMMAND...          (as root, with the Kubernetes programs on PATH)
# LAB_CRDS may name CRD files or directories, separated by colons. The command finds a.kubeconfig,
# b.kubeconfig and the containerd sockets a.sock and b.sock in $LAB_NODES_DIR.
#
# The lab has its own PID, mount and network namespaces, no route out of them, and its files in memory.
# So when the command ends, or this script or its parent is killed, only the logs remain.
#
#              address                      pods                      Services
#   hub        10.200.0.1   fd00:200::1    (etcd, the control planes, the command; API ports 644N)
#   node N     10.200.0.1N  fd00:200::1N    10.N.0.0/24  fd00:N::/64  10.10N.0.0/16  fd00:10N::/108
set -euo pipefail
HUB=10.200.0.1 DIR=/run/lab
declare -A NUMBER=([a]=1 [b]=2)
# The last two stand in for the images of those names, which the conformance suite asks for.
PAUSE=lab/pause:1 SOCAT=alpine/socat:1.7.4.4 NETSHOOT=nicolaka/netshoot:v0.15
SELF=$(realpath "$0")
PATH=$PATH:/usr/sbin:/sbin

die() { echo "nodes.sh: $*" >&2; exit 1; }
spawn() { "${@:2}" >"$LOGS/$1.log" 2>&1 </dev/null & }
k() { kubectl --kubeconfig="$DIR/$1.kubeconfig" --cache-dir="$DIR/cache" "${@:2}"; }
mount() { command mount --no-mtab "$@"; }

await() { # WHAT COMMAND...
  local end=$((SECONDS + 240))
  until "${@:2}" >/dev/null 2>&1; do
    [[ ! -e $DIR/failed ]] || die "a node failed: $(tail -n 5 "$LOGS"/*-node.log)"
    ((SECONDS < end)) || die "gave up waiting for $1; see $LOGS"
    sleep 0.5
  done
}

image() { # NAME ENTRYPOINT PROGRAM...
  "${SELF%/*}/image.sh" "images/${1//[\/:]/-}.tar" "$1" "{\"Env\": [\"PATH=/bin\"], \"Entrypoint\": $2}" "${@:3}"
}

credentials() {
  local name token key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 7)
  openssl ecparam -name prime256v1 -genkey -noout -out sa.key
  openssl req -x509 "${key[@]}" -subj /CN=lab-ca -keyout ca.key -out ca.crt
  openssl req -x509 "${key[@]}" -subj /CN=api -CA ca.crt -CAkey ca.key -keyout api.key -out api.crt \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$HUB,IP:10.101.0.1,IP:10.102.0.1"
  token=$(openssl rand -hex 16)
  echo "$token,admin,1,system:masters" >tokens.csv
  for name in a b; do
    cat >"$name.kubeconfig" <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "$name",
 "clusters": [{"name": "$name", "cluster": {"server": "https://$HUB:644${NUMBER[$name]}", "certificate-authority": "$DIR/ca.crt"}}],
 "users": [{"name": "$name", "user": {"token": "$token"}}],
 "contexts": [{"name": "$name", "context": {"cluster": "$name", "user": "$name"}}]}
END
  done
}

isolate() { # Read-only views, in this mount namespace alone: nothing below can change the host's settings.
  local target
  for target in $(findmnt -rn -o TARGET -R /sys); do mount -o remount,bind,ro "$target"; done
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  mount --bind /dev/null /etc/resolv.conf
  mount -t tmpfs lab /run
  mkdir -p $DIR/{images,tmp}
}

control_plane() { # NAME
  local name=$1 n=${NUMBER[$1]} crds path policies=()
  if [[ $(kube-apiserver --help) == *'MutatingAdmissionPolicy=true|false (BETA'* ]]; then
    policies=(--feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true)
  fi
  spawn "$name-api" kube-apiserver --etcd-servers=http://127.0.0.1:2379 --etcd-prefix="/$name" \
    --bind-address=$HUB --advertise-address=$HUB --secure-port="644$n" \
    --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv \
    --authorization-mode=RBAC --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --service-account-issuer="https://$name.lab.invalid" --service-account-key-file=sa.key \
    --service-account-signing-key-file=sa.key --service-cluster-ip-range="10.10$n.0.0/16,fd00:10$n::/108" \
    --kubelet-preferred-address-types=InternalIP "${policies[@]}"
  await "API server $name" k "$name" get --raw /readyz
  # CRDs come first, or the garbage collector takes 40 s to notice their kinds.
  IFS=: read -ra crds <<<"${LAB_CRDS:-}"
  for path in "${crds[@]}"; do k "$name" create --validate=false -f "$path" >/dev/null; done
  ((${#crds[@]} == 0)) || await "the CRDs of $name" k "$name" wait --for=condition=Established crd --all
  spawn "$name-controllers" kube-controller-manager --kubeconfig="$name.kubeconfig" --secure-port=0 \
    --leader-elect=false --root-ca-file=ca.crt --service-account-private-key-file=sa.key \
    --kube-api-qps=200 --kube-api-burst=400 --flex-volume-plugin-dir=$DIR/flex
  spawn "$name-scheduler" kube-scheduler --kubeconfig="$name.kubeconfig" --secure-port=0 --leader-elect=false
  touch "$name.serving"
  await "cluster $name" schedulable "$name"
}

schedulable() {
  [[ $(k "$1" get node "node-$1" -o 'jsonpath={.spec.taints}{.status.conditions[?(@.type=="Ready")].status}') == True ]] &&
    k "$1" get serviceaccount/default configmap/kube-root-ca.crt
}

hub() { # COMMAND...: the lab's first process, whose end is the end of all the others
  local name n pid starting=()
  trap 'exit 130' INT TERM
  isolate
  pushd $DIR >/dev/null
  sysctl -q net.ipv6.conf.default.accept_dad=0
  ip link set lo up
  ip link add lab type bridge mcast_snooping 0
  ip addr add $HUB/24 dev lab
  ip addr add fd00:200::1/64 dev lab
  ip link set lab up
  credentials 2>"$LOGS/openssl.log"
  spawn etcd etcd --data-dir=etcd --unsafe-no-fsync
  image $PAUSE '["catatonit", "-P"]' catatonit
  image $SOCAT '["socat"]' socat sh awk grep sleep tr
  image $NETSHOOT '[]' sh bash nc dig nslookup socat awk cat grep sleep tail timeout
  for name in a b; do
    n=${NUMBER[$name]}
    ip netns add "$name"
    ip link add "to-$name" master lab up type veth peer name eth0 netns "$name"
    ip route add "10.$n.0.0/24" via "10.200.0.1$n"
    ip route add "fd00:$n::/64" via "fd00:200::1$n"
    # nsenter, because `ip netns exec` mounts a fresh /sys and so hides the cgroup mounts.
    spawn "$name-node" nsenter --net="/run/netns/$name" unshare --mount "$SELF" --node "$LOGS" "$name"
    control_plane "$name" &
    starting+=($!)
  done
  for pid in "${starting[@]}"; do wait "$pid"; done
  popd >/dev/null
  LAB_NODES_DIR=$DIR TMPDIR=$DIR/tmp KUBECONFIG=$DIR/a.kubeconfig:$DIR/b.kubeconfig KUBECACHEDIR=$DIR/cache "$@"
}

node_network() { # N
  local n=$1 other=$((3 - $1))
  sysctl -q net.ipv6.conf.{default,eth0}.accept_dad=0 net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
  ip link set lo up
  ip link set eth0 up
  ip addr add "10.200.0.1$n/24" dev eth0
  ip addr add "fd00:200::1$n/64" dev eth0
  ip route add "10.$other.0.0/24" via "10.200.0.1$other"
  ip route add "fd00:$other::/64" via "fd00:200::1$other"
  ip route add "10.10$n.0.0/16" dev eth0
  ip route add "fd00:10$n::/108" dev eth0
  # Refuse what kube-proxy has no rule for yet. If it were sent on, conntrack would keep it untranslated
  # for two minutes, and fail a later connection that happens to get the same source port.
  iptables -A FORWARD -d "10.10$n.0.0/16" -j REJECT
  ip6tables -A FORWARD -d "fd00:10$n::/108" -j REJECT
  mkdir /run/cni
  cat >/run/cni/lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
 "ranges": [[{"subnet": "10.$n.0.0/24"}], [{"subnet": "fd00:$n::/64"}]],
 "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}}]}
END
  ln -s /usr/lib/cni/{host-local,loopback} /var/lib/bin
  # IPv6's search for duplicate addresses would delay every pod by two seconds.
  install /dev/stdin /var/lib/bin/ptp <<'END'
#!/bin/sh
[ "$CNI_COMMAND" != ADD ] || nsenter --net="$CNI_NETNS" sysctl -q net.ipv6.conf.default.accept_dad=0
exec /usr/lib/cni/ptp
END
}

container_runtime() { # NAME
  local socket=$DIR/$1.sock archive
  # The cgroup tree is read-only here. runc leaves it alone only with both this flag and disable_cgroup.
  install /dev/stdin /var/lib/bin/runc-no-cgroups <<<$'#!/bin/sh\nexec runc --rootless=true "$@"'
  cat >/run/containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # it would create /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE"
  restrict_oom_score_adj = true # root may lack CAP_SYS_RESOURCE
  disable_cgroup = true
  disable_apparmor = true
  cni = { bin_dir = "/var/lib/bin", conf_dir = "/run/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = { BinaryName = "/var/lib/bin/runc-no-cgroups" }
END
  spawn "$1-containerd" containerd --config=/run/containerd.toml --address="$socket"
  await "containerd $1" ctr -a "$socket" version
  for archive in images/*.tar; do ctr -a "$socket" -n k8s.io images import "$archive"; done
}

node() { # NAME: runs in the node's network namespace, with a mount namespace of its own
  local name=$1 n=${NUMBER[$1]} path setting
  trap 'touch $DIR/failed' EXIT
  for path in /run /var/lib /var/log; do mount -t tmpfs node $path; done
  mkdir $DIR /var/lib/bin
  mount --no-canonicalize --bind . $DIR # the working directory is the hub's $DIR, which the new /run hid
  # The kubelet insists on these values. It reads them from plain files; the kernel keeps its own.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    path=$(mktemp -p /run)
    echo "${setting#*=}" >"$path"
    mount --bind "$path" "/proc/sys/${setting%=*}"
  done
  node_network "$n"
  container_runtime "$name"
  # Anonymous requests are safe to allow, since nothing outside the lab can reach the kubelet.
  cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$DIR/$name.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
protectKernelDefaults: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
clusterDNS: [10.10$n.0.10]
clusterDomain: cluster.local
volumePluginDir: /var/lib/flex
imageGCHighThresholdPercent: 100 # an image could not be pulled again
evictionHard: {memory.available: 100Mi}
END
  await "control plane $name" test -e "$name.serving"
  spawn "$name-kubelet" kubelet --config=/run/kubelet.yaml --kubeconfig="$name.kubeconfig" \
    --hostname-override="node-$name" --node-ip="10.200.0.1$n,fd00:200::1$n" \
    --node-labels="topology.kubernetes.io/zone=zone-$name"
  await "Node $name" k "$name" get node "node-$name"
  # The zeros keep kube-proxy away from the host's conntrack settings.
  spawn "$name-proxy" kube-proxy --kubeconfig="$name.kubeconfig" --hostname-override="node-$name" \
    --proxy-mode=iptables --cluster-cidr="10.$n.0.0/24,fd00:$n::/64" --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  wait -n
}

start() { # LOG_DIR COMMAND...
  local program path
  (($# >= 2)) || die "usage: $0 LOG_DIR COMMAND..."
  ((EUID == 0)) || die "the lab with real pods needs root"
  for program in etcd kube{-apiserver,-controller-manager,-scheduler,-proxy,let,ctl}; do
    type -P "$program" >/dev/null || die "$program is not on PATH"
  done
  for program in containerd ctr runc catatonit iptables ip sysctl openssl socat nc dig /usr/lib/cni/ptp; do
    type -P "$program" >/dev/null || die "$program is missing; run ${SELF%/*}/install-node-packages.sh"
  done
  LOGS=$(realpath -m "$1")
  for path in "$LOGS" "$SELF" "$(type -P kubelet)"; do
    [[ ! $path =~ ^/(run|var/lib|var/log)/ ]] || die "the lab hides /run, /var/lib and /var/log; move $path"
  done
  mkdir -p "$LOGS"
  exec setpriv --pdeathsig KILL unshare --pid --fork --kill-child --mount-proc --net "$SELF" --hub "$LOGS" "${@:2}"
}

case ${1:-} in
--hub | --node)
  [[ $(ps -ww -o args= -p 1) == *"$SELF --hub "* ]] || die "$1 runs only inside the lab"
  LOGS=$2
  "${1#--}" "${@:3}"
  ;;
*) start "$@" ;;
esac
