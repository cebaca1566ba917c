#!/usr/bin/env bash
# isolate.sh LIBS BINARY...: makes the libraries in LIBS, which bundle.sh has filled, private
# to the binaries, and fit for an old Linux (see backdate.sh). It edits both in place.
#
# The loader takes one library for each SONAME, and the first definition of each symbol. So another
# build of Abseil or OpenSSL in the process would replace ours, or ours it, unless both are renamed.
set -euo pipefail
libs=$1
shift

# Dependencies that Bazel has built from source are linked in, and hidden already.
if [[ -z $(ls "$libs") ]]; then
  rmdir "$libs"
  exit
fi

tools=$(dirname "$(readlink -f "$0")")
patchelf=$tools/../.deps/env/bin/patchelf
[[ -x $patchelf ]] || patchelf=patchelf
"$tools/backdate.sh" "$libs"/*
tag=tbe$(cat "$libs"/* | sha256sum | cut -c1-8)
symbols=$(mktemp)
trap 'rm -f "$symbols"' EXIT
for library in "$libs"/*; do
  # A C++ library also defines symbols of the standard library, which must stay shared. All the
  # symbols of OpenSSL are its own. Those of type A are only the names of its versions.
  case ${library##*/} in
    libssl.* | libcrypto.*) own=. ;;
    *) own='[Aa]bsl|hwy|crc32c|io_uring|[Rr]edis|^sds|^freeReplyObject$|^hex_digit_to_int$' ;;
  esac
  nm -D --defined-only --without-symbol-versions "$library" |
    awk -v tag="$tag" -v own="$own" 'NF == 3 && $2 != "A" && $3 ~ own { print $3, $3 "." tag }'
done | sort -u >"$symbols"

sonames=()
for library in "$libs"/*; do
  soname=${library##*/}
  private=${soname/.so/-$tag.so}
  sonames+=(--replace-needed "$soname" "$private")
  mv "$library" "$libs/$private"
  "$patchelf" --set-soname "$private" "$libs/$private"
done

# Each file gets an RPATH and not a RUNPATH. For a file with a RUNPATH the loader ignores the RPATH of
# the program, through which conda's Python finds its own libstdc++. We would then bring in the
# system's older one, and PyTorch could no longer be loaded.
for file in "$libs"/* "$@"; do
  "$patchelf" --force-rpath --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$file")" "$libs")" "$file"
  "$patchelf" "${sonames[@]}" "$file"
  "$patchelf" --rename-dynamic-symbols "$symbols" "$file"
done
