#!/usr/bin/env bash
# Packs programs of this machine, with their libraries, into a one-layer image archive.
#   image.sh ARCHIVE NAME:TAG CONFIG PROGRAM...
# CONFIG is the image's configuration as JSON, such as {"Entrypoint": ["app"]}. The programs go to /bin.
set -euo pipefail
(($# >= 4)) || { echo "usage: $0 ARCHIVE NAME:TAG CONFIG PROGRAM..." >&2; exit 2; }
archive=$1 name=$2 config=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

root=$work/root
mkdir -p "$root"/{bin,etc}
mkdir -m 1777 "$root/tmp"
for program in "${@:4}"; do
  path=$(type -P "$program") || { echo "image.sh: there is no program $program" >&2; exit 1; }
  install "$path" "$root/bin/${program##*/}"
  { ldd "$path" 2>/dev/null || true; } | awk '{ for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' |
    xargs -r cp -L --parents -t "$root"
done
tar -C "$root" -cf "$work/layer.tar" .

digest=$(openssl dgst -sha256 -r "$work/layer.tar")
cat >"$work/config.json" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": $config,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
tar -C "$work" -cf "$archive" manifest.json config.json layer.tar
