#!/usr/bin/env bash
# Three hosts on one machine. Each is a libvirtd and an agent in namespaces of their own, on a
# network that exists only there. The test copies this file into its scratch folder.
set -euo pipefail
bed=$(dirname "$(readlink -f "$0")")
net=ebb$(basename "$bed" | tr -dc 'a-zA-Z0-9')
number=${2:-}
host=$bed/h$number

make_network() {
  ip netns add "$net-m"
  ip -n "$net-m" link set lo up
  ip -n "$net-m" link add switch up type bridge
  ip -n "$net-m" addr add 10.77.0.254/24 dev switch
  for n in 1 2 3; do
    ip netns add "$net-$n"
    ip -n "$net-m" link add "port$n" type veth peer name uplink netns "$net-$n"
    ip -n "$net-m" link set "port$n" up master switch
    ip -n "$net-$n" link set lo up
    ip -n "$net-$n" link add br0 up address "02:77:00:00:00:0$n" type bridge
    ip -n "$net-$n" link set uplink up master br0
    ip -n "$net-$n" addr add "10.77.0.$n/24" dev br0
  done
}

# libvirt's own authority, apart from Ebb's. One certificate serves every host, both ways.
make_libvirt_certificates() {
  cd "$bed"
  local request=(openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256)
  "${request[@]}" -subj /CN=authority -keyout libvirt-ca.key -out libvirt-ca.pem -addext keyUsage=keyCertSign
  "${request[@]}" -subj /CN=hosts -keyout libvirt.key -out libvirt.pem -CA libvirt-ca.pem -CAkey libvirt-ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:h1,DNS:h2,DNS:h3,IP:127.0.0.1
}

make_root() {
  hostname "h$number"
  mount -t overlay overlay -o "lowerdir=/etc,upperdir=$host/etc,workdir=$host/work" /etc
  mount --bind "$host/var" /var
  mount -t tmpfs run /run
  # With the machine's own /dev, libvirt would go looking for KVM.
  mount -t tmpfs dev /dev
  mkdir /dev/{net,pts,shm}
  mknod -m 666 /dev/null c 1 3 && mknod -m 666 /dev/zero c 1 5
  mknod -m 666 /dev/random c 1 8 && mknod -m 666 /dev/urandom c 1 9 && mknod /dev/net/tun c 10 200
  mount -t devpts -o newinstance pts /dev/pts && ln -s pts/ptmx /dev/ptmx
  if ! grep -q libvirt-qemu /etc/passwd; then
    echo 'libvirt-qemu:x:64055:64055::/:/bin/false' >>/etc/passwd
    echo 'libvirt-qemu:x:64055:' >>/etc/group
  fi
  printf '127.0.0.1 localhost\n10.77.0.1 h1\n10.77.0.2 h2\n10.77.0.3 h3\n' >"$host/hosts"
  mount --bind "$host/hosts" /etc/hosts
}

configure_libvirt() {
  install -D "$bed/libvirt-ca.pem" /etc/pki/CA/cacert.pem
  install -D "$bed/libvirt-ca.pem" /etc/pki/qemu/ca-cert.pem
  for side in server client; do
    install "$bed/libvirt.pem" "/etc/pki/qemu/$side-cert.pem"
    install "$bed/libvirt.key" "/etc/pki/qemu/$side-key.pem"
    install -D "$bed/libvirt.pem" "/etc/pki/libvirt/${side}cert.pem"
    install -D "$bed/libvirt.key" "/etc/pki/libvirt/private/${side}key.pem"
  done
  mkdir -p /etc/libvirt
  cat >/etc/libvirt/libvirtd.conf <<CONF
host_uuid = "7b0c1d2e-0000-4000-8000-00000000000$number"
listen_addr = "10.77.0.$number"
unix_sock_dir = "$host/sock"
auth_unix_rw = "none"
auth_unix_ro = "none"
log_filters = "1:libvirt.domain"
log_outputs = "1:file:$host/api.log"
CONF
  cat >/etc/libvirt/qemu.conf <<CONF
user = "root"
group = "root"
security_driver = "none"
dynamic_ownership = 0
remember_owner = 0
namespaces = []
cgroup_controllers = []
stdio_handler = "file"
CONF
}

# Process 1 of a host. When it ends, so does everything on the host, and nothing else.
run_host() {
  make_root
  configure_libvirt
  export PATH=$bed/assets/root/usr/bin:/usr/sbin:/usr/bin
  libvirtd --listen &
  local agent=
  until [ -e /run/shut-down ]; do
    if [ -e "$host/kill-agent" ]; then kill -KILL "$agent" || true; rm "$host/kill-agent"; fi
    if [ -e "$bed/h$number.toml" ] && ! kill -0 "$agent" 2>/dev/null; then
      "$bed/ebb" agent --config "$bed/h$number.toml" &
      agent=$!
    fi
    sleep 0.2
  done
}

is_on() { ! flock -n -s "$host.lock" true; }

case $1 in
  up) make_network && make_libvirt_certificates 2>/dev/null ;;
  in-manager-network) shift && exec ip netns exec "$net-m" "$@" ;;
  on-host) exec nsenter --target "$(cat "$host.pid")" --net --uts --mount --wd="$bed" "${@:3}" ;;
  is-on) is_on ;;
  on)
    is_on && exit
    mkdir -p "$host"/{etc,work,sock,var/{lib,log,cache}} && ln -sfn /run "$host/var/run"
    exec 9>"$host.lock" && flock 9
    setsid ip netns exec "$net-$number" unshare --mount --uts --pid --fork --mount-proc --kill-child \
      "$0" run-host "$number" </dev/null >>"$host.log" 2>&1 &
    echo $! >"$host.pid" ;;
  run-host) run_host 9>&- ;;
  cut-power) if is_on; then kill -KILL "$(cat "$host.pid")"; flock -s "$host.lock" true; fi ;;
  down) for n in 1 2 3; do "$0" cut-power $n; done; for n in m 1 2 3; do ip netns delete "$net-$n"; done ;;
  # ipmi_sim's chassis control: `chassis N get power`, or `chassis N set power 1`.
  chassis)
    echo "${*:2}" >>"$bed/bmc.log"
    if [ "$3" = get ]; then if is_on; then echo power:1; else echo power:0; fi
    elif [ "$4 $5" = "power 1" ]; then "$0" on "$number"; fi ;;
esac
