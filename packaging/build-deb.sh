#!/usr/bin/env bash
# Builds ebb_VERSION_ARCH.deb in the current folder, from the binary given or from a new one.
# It needs dpkg-dev and, to build, libvirt-dev, pkg-config, protobuf-compiler and libprotobuf-dev.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd) work=$(mktemp -d) root=$work/debian/ebb
trap 'rm -rf "$work"' EXIT
umask 022
[ $# -gt 0 ] || cargo build --release --locked --features libvirt,etcd --manifest-path "$here/../Cargo.toml" --target-dir "$here/../target"
install -Ds "${1:-$here/../target/release/ebb}" "$root/usr/bin/ebb"
ebb=$root/usr/bin/ebb share=$root/usr/share

install -Dm644 -t "$root/etc/ebb" "$here"/{manager,agent}.toml
install -Dm644 -t "$root/lib/systemd/system" "$here"/*.service
install -Dm644 -t "$share/doc/ebb" "$here"/alerts.yml "$here"/../README.md
install -Dm644 -t "$share/doc/ebb/docs" "$here"/../docs/*
install -Dm644 "$here/../LICENSE-MIT" "$share/doc/ebb/copyright"
"$ebb" completions bash | install -Dm644 /dev/stdin "$share/bash-completion/completions/ebb"
"$ebb" completions zsh | install -Dm644 /dev/stdin "$share/zsh/vendor-completions/_ebb"
"$ebb" completions fish | install -Dm644 /dev/stdin "$share/fish/vendor_completions.d/ebb.fish"
"$ebb" man "$share/man/man1" && gzip -9n "$share"/man/man1/*

install -Dm755 -t "$root/DEBIAN" "$here"/{postinst,prerm}
printf '/etc/ebb/%s.toml\n' manager agent >"$root/DEBIAN/conffiles"
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O debian/ebb/usr/bin/ebb 2>/dev/null)
cat >"$root/DEBIAN/control" <<CONTROL
Package: ebb
Version: $("$ebb" --version | cut -d' ' -f2)
Architecture: $(dpkg --print-architecture)
Maintainer: The Ebb project
Section: admin
Priority: optional
Depends: ${libraries#*=}, adduser
Suggests: ipmitool, libvirt-daemon-system
Description: gathers VMs on fewer hosts, and puts the rest to sleep
CONTROL
dpkg-deb --root-owner-group -Zgzip --build "$root" .
