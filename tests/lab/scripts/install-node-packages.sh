#!/usr/bin/env bash
# Installs the Debian packages that the lab with real pods needs, and any that are named as arguments.
# Does nothing when they are all there.
set -euo pipefail
PACKAGES=(bind9-dnsutils buildah catatonit containerd containernetworking-plugins iproute2 iptables mawk
  netcat-openbsd nftables openssl procps runc socat util-linux)

missing=()
for package in "${PACKAGES[@]}" "$@"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0
((EUID == 0)) || { echo "run this as root to install: ${missing[*]}" >&2; exit 1; }
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
