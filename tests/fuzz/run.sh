#!/usr/bin/env bash
# run.sh [LIBFUZZER_FLAG...]: fuzzes the readers of checkpoints, models and requests under ASan and
# UBSan, by default for ten minutes. An input that fails is kept in the cache, and its path printed.
# On Debian it installs Clang and libFuzzer if they are missing.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

if ! compgen -G "$(clang -print-runtime-dir 2>/dev/null)/libclang_rt.fuzzer*" >/dev/null; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends clang libclang-rt-dev
fi

# An output base of its own, since a change of compiler would discard the usual one's work.
cache=${TBE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tbe}
out=$cache/fuzz-$(pwd | sha256sum | cut -c1-12)
tools/bazel --output_base="$out/base" --max_idle_secs=5 build --config=fuzz --noshow_progress \
  --disk_cache="$cache/disk" --symlink_prefix="$out/" //tests/fuzz:fuzzer //tests/fuzz:write_seeds

TMPDIR=$(mktemp -d -p /dev/shm) # every model that is written is synced
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
mkdir "$TMPDIR/corpus"
"$out/bin/tests/fuzz/write_seeds" "$TMPDIR/corpus"
"$out/bin/tests/fuzz/fuzzer" -max_total_time=600 -max_len=2048 -timeout=20 -rss_limit_mb=1024 \
  -malloc_limit_mb=64 -artifact_prefix="$out/" -verbosity=0 -print_funcs=0 -print_final_stats=1 \
  "$@" "$TMPDIR/corpus"
