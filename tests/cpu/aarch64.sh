#!/usr/bin/env bash
# Cross-compiles the CPU kernels for aarch64, and checks the stored digests under qemu-user.
# On Debian it installs the compiler and the emulator if they are missing.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

if ! hash aarch64-linux-gnu-g++ qemu-aarch64 2>/dev/null; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends g++-aarch64-linux-gnu qemu-user
fi
tools/bazel --version >/dev/null # installs the headers of Highway and Abseil

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
ln -s "$PWD"/.deps/env/include/{absl,hwy} "$build/"

aarch64-linux-gnu-g++ -std=c++17 -O2 -DNDEBUG -ffp-contract=off -Wall -Wextra -static \
  -I. -isystem "$build" -o "$build/digests" \
  cpu/{row_window,worker}.cc cpu/kernels/*.cc quant/scalar.cc \
  tests/cpu/{digest_main,digests}.cc
qemu-aarch64 "$build/digests" | tee "$build/log"
grep -q '^NEON: all digests match' "$build/log"
