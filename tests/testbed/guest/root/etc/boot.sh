#!/bin/sh
# Runs at each boot, before the services. The kernel's command line sets NODE_NUMBER to 1 or 2.
set -eu
node=${NODE_NUMBER:?}
peer=$((3 - node))

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
mount --make-rshared /
modprobe -a virtio_net virtio-rng overlay bridge br_netfilter veth nf_conntrack iptable_nat iptable_filter

hostname "node-$node"
# Tests count these lines.
mkdir -p /var/log
date >>/var/log/boots
sync
[ -s /etc/machine-id ] || tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
echo 'root:x:0:0::/root:/bin/sh' >/etc/passwd
echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/resolv.conf

# eth0 leads to the host's loopback interface, and eth1 to the other guest. There is no default route.
ip link set lo up
ip link set eth0 up
ip link set eth1 up
ip address add 10.0.2.15/24 dev eth0
ip address add "192.168.77.1$node/24" dev eth1
ip route add "10.244.$peer.0/24" via "192.168.77.1$peer"
# A connection to a Service needs a route before kube-proxy's rules can redirect it.
ip route add 10.96.0.0/24 dev eth1
sysctl -qw net.ipv4.ip_forward=1
iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE

cat >/etc/cni/net.d/10-bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "dataDir": "/run/cni-addresses", "subnet": "10.244.$node.0/24"}
}]}
END
