#!/usr/bin/env bash
# archive.sh CHECK ARCHIVE: unpacks what //packaging:dist made in a temporary folder, and uses it.
set -euo pipefail
root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
pinned=$(readlink -f "$root/.deps")/modules
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -C "$work" -xzf "$2"
cd "$work"
mv tbe-* moved
prefix=$work/moved
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig CUDA_VISIBLE_DEVICES=-1
read -ra tbe_flags <<<"$(pkg-config --cflags --libs tbe) -Wl,-rpath,$prefix/lib"

prints() { diff <(echo "$1") <("${@:2}" || echo "exit status $?"); }
finds_none() { ! grep "$@"; }

build_c_example() {
  cc -std=c99 -Wall -Wextra -Wpedantic -Werror "$root/examples/cmake/lookup.c" "${tbe_flags[@]}" -o lookup
}

use_command() { "$prefix/bin/tbe" inspect "$root/tests/files/version1.tbe" >/dev/null; }

check_contents() {
  prints moved ls
  for library in libtbe.so libtbe_valkey.so; do
    prints $library.0 "$root/.deps/env/bin/patchelf" --print-soname "$prefix/lib/$library"
    "$root/tests/capi/exports_test.sh" "$prefix/lib/$library" "$prefix/include/tbe/capi/tbe.h"
  done
  finds_none hiredis <(ldd "$prefix/lib/libtbe.so")
  test -s "$prefix/share/licenses/libhiredis/COPYING"
  use_command
  # Whatever is not in the archive is a part of every Linux.
  ldd "$prefix"/{bin/tbe,lib/libtbe*.so} | grep -F '=>' >loaded
  finds_none -v -e "$prefix" -e 'lib\(c\|m\|dl\|rt\|pthread\|gcc_s\|stdc++\)\.so' loaded
}

check_cmake() {
  cp -r "$root/examples/cmake" example
  cmake -S example -B build -DCMAKE_PREFIX_PATH="$prefix" --log-level=WARNING
  cmake --build build
  ctest --test-dir build --output-on-failure --no-tests=error

  sed -i 's/tbe::tbe)/tbe::tbe_valkey)/' example/CMakeLists.txt
  cmake --build build
  ldd build/lookup | grep -F libtbe_valkey.so.0
  ctest --test-dir build --output-on-failure --no-tests=error
}

check_pkg_config() {
  build_c_example
  prints "15 0 3 4" ./lookup
  local status=0
  ./lookup cuda 2>error || status=$?
  ((status == 1))
  grep '^error 14: ' error
}

# The worst case of another build: the same SONAMEs and symbols, loaded first, and none works.
check_beside_decoys() {
  local libraries=("$pinned"/{abseil-cpp,crc32c,highway,hiredis}/lib/*)
  {
    nm -D --defined-only --without-symbol-versions "${libraries[@]}" |
      awk 'NF == 3 && $3 !~ /^_Z[A-Z]*(St|9__gnu_cxx)|^_init$|^_fini$|^HWY_0$/ { print $3 }'
    printf '%s\n' __cudaRegisterFatBinary cudaGetDeviceCount cudaGetErrorString cudaGetLastError
  } | sort -u | sed 's/.*/void &(void) { __builtin_trap(); }/' >decoy.c
  mkdir decoys
  cc -shared -fPIC decoy.c -o decoys/decoy.so
  for library in "${libraries[@]}"; do ln -s decoy.so "decoys/${library##*/}"; done
  build_c_example
  read -ra tbe_flags <<<"$(pkg-config --cflags --libs tbe_valkey) -Wl,-rpath,$prefix/lib"
  cc "$root/tests/valkey/print_row.c" "${tbe_flags[@]}" -o print_row
  # Its own socket, which is bound but not listening, refuses the connection that hiredis makes.
  local refused='import socket, subprocess
with socket.socket() as own:
    own.bind(("127.0.0.1", 0))
    subprocess.run(["./print_row", f"redis://127.0.0.1:{own.getsockname()[1]}/a"])'

  export LD_PRELOAD=$work/decoys/decoy.so LD_LIBRARY_PATH=$work/decoys
  prints "15 0 3 4" ./lookup
  prints "15 0 3 4" ./lookup auto
  python3 -c "$refused" 2>&1 | grep 'Connection refused'
  use_command
  unset LD_PRELOAD LD_LIBRARY_PATH

  # Nor can the archive replace anything of theirs.
  nm -D --defined-only --without-symbol-versions "$prefix"/lib/{libtbe*.so,tbe-libs/*} |
    awk 'NF == 3 { print "void " $3 "(" }' >ours
  finds_none -Ff ours decoy.c
}

# A server that uses Abseil itself, and the shared CUDA runtime where a toolkit is installed.
check_beside_server() {
  local flags=(-isystem "$pinned/abseil-cpp/include" "-Wl,--as-needed,-rpath,$pinned/abseil-cpp/lib"
    "$pinned"/abseil-cpp/lib/*) nvcc
  if nvcc=$(command -v nvcc); then
    local toolkit
    toolkit=$(dirname "$(readlink -f "$nvcc")")/..
    flags+=(-DWITH_CUDA -isystem "$toolkit/include" -L"$toolkit/lib64" "-Wl,-rpath,$toolkit/lib64" -lcudart)
  fi
  c++ -std=c++17 "$root/tests/packaging/neighbour.cc" "${tbe_flags[@]}" "${flags[@]}" -o server
  prints 'NOT_FOUND: missing.tbe' ./server
}

"check_$1"
