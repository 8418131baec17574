#!/usr/bin/env bash
# A one-node Kubernetes (control plane, containerd, kubelet, kube-proxy) in a network
# namespace of its own, with no route out and no image registry. Needs root.
#
#   cluster.sh DIR up PUPPET        start, load PUPPET as puppet:1 and busybox, wait for the node
#   cluster.sh DIR image TAG BIN…   load an image of busybox and these static binaries
#   cluster.sh DIR in CMD…          run a command on the node, with kubectl set up
#   cluster.sh DIR down             stop everything, and remove DIR
#
# DIR holds all state and names the namespace, so clusters can run side by side.
# The Kubernetes binaries, etcd and CoreDNS come from SONDE_E2E_KUBE_BIN, else from PATH.
# Deployments roll out, and a Service answers at its cluster IP and its names. There is no storage.
set -euo pipefail
umask 022
usage() { sed -n '2,12s/^# \?//p' "$0" >&2; exit 2; }
(($# >= 2)) || usage
dir=$(realpath -m "$1") && shift
ns=sonde-cluster-$(cksum <<<"$dir" | cut -d' ' -f1) node_ip=192.0.2.1 pods=198.18.0.0/22 services=203.0.113.0/24
export PATH=${SONDE_E2E_KUBE_BIN:+$SONDE_E2E_KUBE_BIN:}$PATH KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/cache
export CONTAINERD_ADDRESS=$dir/containerd.sock CONTAINERD_NAMESPACE=k8s.io

on_node() { nsenter --net="/run/netns/$ns" "$@"; }

start() {
  nsenter --net="/run/netns/$ns" "$@" >"$dir/$1.log" 2>&1 </dev/null &
  echo $! >"$dir/$1.pid"
}

await() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)); then
      echo "gave up waiting for: $*" >&2
      tail -n 15 "$dir"/*.log >&2
      return 1
    fi
    sleep 0.5
  done
}

require() {
  local tool missing=()
  ((EUID == 0)) || { echo "the cluster needs root" >&2; return 1; }
  for tool in etcd coredns kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl containerd ctr runc busybox \
    conntrack ip iptables nsenter openssl /usr/lib/cni/bridge; do
    command -v "$tool" >/dev/null || missing+=("$tool")
  done
  ((${#missing[@]} == 0)) || { echo "not found: ${missing[*]}; .ci/run installs them, and sets SONDE_E2E_KUBE_BIN" >&2; return 1; }
}

# The first binary is the entry point. "pause" is the puppet's mode for a pod's sandbox.
image() {
  local tag=$1 tmp applet; shift
  tmp=$(mktemp -d "$dir/image.XXXXXX")
  mkdir -p "$tmp/root/bin" && mkdir -m 1777 "$tmp/root/tmp"
  install -m 755 "$(command -v busybox)" "$@" "$tmp/root/bin/"
  for applet in $(busybox --list); do [[ -e $tmp/root/bin/$applet ]] || ln -s busybox "$tmp/root/bin/$applet"; done
  tar -C "$tmp/root" -cf "$tmp/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/bin"],"Entrypoint":["%s"],"Cmd":["pause"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(go env GOARCH)" "/bin/$(basename "$1")" "$(sha256sum "$tmp/layer.tar" | cut -d' ' -f1)" >"$tmp/config.json"
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$tag" >"$tmp/manifest.json"
  tar -C "$tmp" -cf - manifest.json config.json layer.tar | ctr images import - >/dev/null
  rm -r "$tmp"
}

write_config() {
  local token; token=$(openssl rand -hex 16)
  openssl genrsa -out sa.key 2048 2>/dev/null
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<YAML
{apiVersion: v1, kind: Config, current-context: e2e,
 clusters: [{name: e2e, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}],
 users: [{name: e2e, user: {token: "$token"}}],
 contexts: [{name: e2e, context: {cluster: e2e, user: e2e}}]}
YAML
  printf '.:53 {\n bind %s\n kubernetes cluster.local {\n  kubeconfig kubeconfig e2e\n }\n}\n' $node_ip >Corefile
  mkdir cni
  cat >cni/10-e2e.conflist <<JSON
{"cniVersion": "1.0.0", "name": "e2e", "plugins": [{"type": "bridge", "bridge": "pods0", "isDefaultGateway": true, "hairpinMode": true,
 "ipam": {"type": "host-local", "subnet": "$pods", "dataDir": "$dir/ipam"}}]}
JSON
  cat >containerd.toml <<TOML
version = 2
root = "$dir/containerd"
state = "$dir/containerd-state"
grpc.address = "$CONTAINERD_ADDRESS"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "puppet:1"
restrict_oom_score_adj = true
netns_mounts_under_state_dir = true
disable_hugetlb_controller = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni"}
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
podLogsDir: $dir/pod-logs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [$node_ip]
clusterDomain: cluster.local
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
eventRecordQPS: 1000
eventBurst: 1000
maxPods: 250
YAML
}

up() {
  local puppet; puppet=$(realpath "$1")
  require
  mkdir -m 700 "$dir" && cd "$dir"
  write_config
  ip netns add "$ns"
  ip -n "$ns" link set lo up
  ip -n "$ns" link add node0 type bridge
  ip -n "$ns" addr add $node_ip/32 dev node0
  ip -n "$ns" link set node0 up
  ip -n "$ns" route add $services dev node0 src $node_ip
  start etcd --data-dir etcd --unsafe-no-fsync
  start containerd --config containerd.toml
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --advertise-address $node_ip \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range $services \
    --service-account-key-file sa.key --service-account-signing-key-file sa.key --service-account-issuer e2e \
    --disable-admission-plugins ServiceAccount,TaintNodesByCondition --kubelet-preferred-address-types InternalIP
  await ctr version
  image puppet:1 "$puppet"
  ctr images tag docker.io/library/{puppet:1,busybox:latest} >/dev/null
  await on_node kubectl get --raw /readyz
  start kubelet --config kubelet.yaml --kubeconfig kubeconfig --root-dir "$dir/kubelet" --cert-dir certs \
    --hostname-override node --node-ip $node_ip
  # The node lifecycle controller is left out, so that a slow machine never has its pods marked unready or evicted.
  start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 200 --kube-api-burst 400 \
    --controllers deployment,replicaset,statefulset,daemonset,job,disruption,endpointslice,garbagecollector,namespace,ttl-after-finished,resourcequota,pvc-protection,persistentvolume-binder
  start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  start coredns -conf Corefile
  # The limits of connection tracking belong to the whole machine, so kube-proxy must leave them alone.
  start kube-proxy --kubeconfig kubeconfig --hostname-override node --cluster-cidr $pods --masquerade-all \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0
  await on_node kubectl wait --for=condition=Ready node/node --timeout=1s
  # The API server's own Service answers once kube-proxy has written its rules.
  await on_node kubectl --server https://203.0.113.1 --request-timeout 1s get --raw /readyz
}

# The name is checked because the ID of a process that has ended can be reused.
# The kernel keeps 15 characters of it.
stop() {
  local pid
  pid=$(cat "$dir/$1.pid" 2>/dev/null) && grep -qx "${1:0:15}" "/proc/$pid/comm" 2>/dev/null && kill -KILL "$pid" || return 0
  for _ in $(seq 100); do [[ -e /proc/$pid/exe ]] || break; sleep 0.05; done
}

down() {
  local task
  [[ -f $dir/kubelet.yaml ]] || return 0
  stop coredns; stop kube-proxy; stop kube-scheduler; stop kube-controller-manager; stop kubelet
  for task in $(timeout 10 ctr tasks list -q 2>/dev/null); do ctr tasks delete --force "$task" >/dev/null 2>&1 || true; done
  stop containerd; stop kube-apiserver; stop etcd
  awk -v under="$dir/" 'index($2, under) == 1 {print $2}' /proc/mounts | sort -r | xargs -r umount -l
  ip netns delete "$ns" 2>/dev/null || true
  rm -rf "$dir"
}

case $1 in
  up | down | image) "$@" ;;
  in) shift; exec nsenter --net="/run/netns/$ns" "$@" ;;
  *) usage ;;
esac
