#!/usr/bin/env bash
# Installs what the test bed needs on Debian, and builds its tiny guest in the folder given.
set -euo pipefail
assets=${1:?usage: install.sh FOLDER}
export DEBIAN_FRONTEND=noninteractive

# Installing QEMU's own packages can remove a newer qemu-utils, so those two are only unpacked.
apt-get update -qq
qemu_needs=$(apt-get -s install --no-install-recommends qemu-system-x86 | awk '/^Inst/ && $2 !~ /^qemu-system-(x86|common)$/ { print $2 }')
# shellcheck disable=SC2086
apt-get install -y -qq --no-remove --no-install-recommends $qemu_needs cpio iproute2 ipmitool libvirt-clients \
  libvirt-daemon libvirt-daemon-driver-qemu libvirt-dev openipmi openssl pkg-config python3-venv util-linux >/dev/null
[ ! -e "$assets/ready" ] || exit 0

rm -rf "$assets" && mkdir -p "$assets" && cd "$assets"
kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $2 }')
apt-get download -qq qemu-system-x86 qemu-system-common busybox-static "$kernel" 2>/dev/null
for package in *.deb; do dpkg -x "$package" root && rm "$package"; done
rm root/usr/bin/qemu-system-i386
ln -s /usr/share/seabios root/usr/share/
ln -sf /usr/share/qemu/* /usr/lib/ipxe/qemu/* root/usr/share/qemu/
cp root/boot/vmlinuz-* vmlinuz
cp "$(find root -type f -name busybox -executable)" busybox

# The guest is a shell on port 23. In the order of their dependencies:
modules=(virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci failover net_failover virtio_net)
mkdir -p guest/{bin,dev,proc}
cp busybox guest/bin/
for module in "${modules[@]}"; do find root -name "$module.ko" -exec cp {} guest/ \;; done
cat >guest/init <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in ${modules[*]}; do insmod /\$module.ko; done
ip addr add \$address/24 dev eth0
ip link set eth0 up
nc -ll -p 23 -e /bin/sh &
while :; do sleep 3600; done
INIT
chmod +x guest/init
(cd guest && find . | cpio --quiet -o -H newc) >initrd

python3 -m venv sushy
sushy/bin/pip install -q 'sushy-tools==2.2.*'
touch ready
