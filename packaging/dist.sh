#!/usr/bin/env bash
# Makes the archive for builds that do not use Bazel. Bazel passes the first two arguments.
set -euo pipefail
if (($# != 3)); then
  echo "usage: tools/bazel run //packaging:dist -- OUT.tar.gz" >&2
  exit 2
fi
command=$(realpath "$1") library=$(realpath "$2")
cd "$BUILD_WORKING_DIRECTORY"
out=$(realpath -m -- "$3")
if [[ -d $out || ! -d ${out%/*}/ ]]; then
  echo "error: $3 is not a file in a folder that exists" >&2
  exit 1
fi
cd "$BUILD_WORKSPACE_DIRECTORY"

version=$(sed -n 's/^ *version = "\(.*\)",$/\1/p' MODULE.bazel)
work=$(mktemp -d "$out.XXXXXX") # beside it, so that the last step is a rename
trap 'rm -rf "$work"' EXIT
top=$work/tbe-$version

tools/bundle.sh "$top/lib" "$command" "$library"
ln -s libtbe.so.0 "$top/lib/libtbe.so"
mkdir -p "$top"/{bin,lib/cmake/tbe,lib/pkgconfig,share}
mv "$top/lib/tbe" "$top/bin"
tools/isolate.sh "$top/lib/tbe-libs" "$top/bin/tbe" "$top/lib/libtbe.so.0"
[[ ! -d $top/lib/tbe-libs ]] || cp -r .deps/licenses "$top/share"

install -Dm644 capi/tbe.h -t "$top/include/tbe/capi"
for file in cmake/tbe/tbeConfig.cmake cmake/tbe/tbeConfigVersion.cmake pkgconfig/tbe.pc; do
  sed "s/@VERSION@/$version/" "packaging/${file##*/}" >"$top/lib/$file"
done

tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go=rX \
  -czf "$work/archive" "tbe-$version"
mv "$work/archive" "$out"
echo "Wrote $out"
