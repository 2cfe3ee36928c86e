#!/usr/bin/env bash
# Builds the Dockerfile with buildah, on bases made from this machine, and starts the result.
#   build.sh FOLDER CARGO
# FOLDER/stand-ins holds cargo and the controller. The results are FOLDER/image.json and FOLDER/version.
set -euo pipefail
work=$1 toolchain=$(dirname "$2")/..
export TMPDIR=$work BUILDAH_ISOLATION=chroot
storage=(--storage-driver=vfs "--root=$work/root" "--runroot=$work/run")
b() { buildah "${storage[@]}" "$@"; }

# The build stage borrows this machine's /usr.
mkdir -p "$work"/empty/{usr,tmp}
for folder in bin lib lib64; do ln -s "usr/$folder" "$work/empty/$folder"; done
box=$(b from scratch)
b add "$box" "$work/empty" /
b config --env PATH=/stand-ins:/rust/bin:/usr/bin --env CARGO_HOME=/tmp/cargo "$box"
b commit --rm "$box" build-base

# Like the real base, this one has the C libraries and no shell.
mkdir "$work/libraries"
ldd "$work/stand-ins/cloudmap-mcs" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$work/libraries"
box=$(b from scratch)
b add "$box" "$work/libraries" /
b config --env PATH=/usr/local/bin:/usr/bin:/bin "$box"
b commit --rm "$box" run-base

# The Dockerfile's cache mount lies under /usr, so only the folders with programs are borrowed.
mounts=(-v "$toolchain:/rust:ro" -v "$work/stand-ins:/stand-ins:ro")
for folder in /usr/{bin,lib,lib64}; do [[ ! -d $folder ]] || mounts+=(-v "$folder:$folder:ro"); done
ENGINE=buildah IMAGE=image hack/image.sh "${storage[@]}" --pull-never "${mounts[@]}" \
  --build-arg BUILD_BASE=localhost/build-base --build-arg RUN_BASE=localhost/run-base

b inspect --type=image image >"$work/image.json"
b run "$(b from --pull-never image)" cloudmap-mcs --version >"$work/version"
