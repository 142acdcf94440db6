#!/usr/bin/env bash
# Makes a base image from this machine's own programs, for where none can be pulled.
# Its `cargo` installs the ebb that was given, and compiles nothing.
set -euo pipefail
image=${1:?usage: base-image.sh IMAGE EBB} root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
mkdir -p "$root"/{bin,etc,var/lib} && mkdir -m 1777 "$root/tmp"
strip -o "$root/prebuilt-ebb" "$2"
for program in sh cp mv rm seq sleep install flock etcd etcdctl; do cp "$(type -P $program)" "$root/bin/"; done
for library in $(ldd "$root"/bin/* "$root/prebuilt-ebb" 2>/dev/null | grep -o '\s/lib\S*' | sort -u); do
  install -D "$library" "$root$library"
done
printf '#!/bin/sh\ninstall -D /prebuilt-ebb /built/bin/ebb\n' >"$root/bin/cargo"
printf '#!/bin/sh\n' >"$root/bin/protoc"
chmod +x "$root"/bin/*
tar -C "$root" -c . | docker import - "$image" >/dev/null
