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
with_tls_server() { python3 -B "$root/tests/python/server.py" "$@"; }
each_library() { find "$prefix/lib" -type f -name '*.so*' -exec "$@" {} +; }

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
  finds_none -E 'hiredis|libssl|libcrypto' <(ldd "$prefix/lib/libtbe.so")
  test -s "$prefix/share/licenses/libhiredis/COPYING"
  test -s "$prefix/share/licenses/openssl/LICENSE"
  # A RUNPATH would hide the RPATH by which a program finds its own libstdc++.
  each_library objdump -p >headers
  finds_none RUNPATH headers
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

# find_tbe ARGUMENTS [CMAKE_FLAG...]: configures a project that asks for tbe with those arguments.
# CMake's message goes to the file `said`, on one line.
find_tbe() {
  rm -rf finder && mkdir finder
  cat >finder/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.20)
project(finder NONE)
find_package(tbe 0.1 REQUIRED) # A second request must be checked as the first is.
find_package(tbe $1 REQUIRED)
message("command: \${tbe_command_FOUND}, gpu: \${tbe_gpu_FOUND}")
END
  cmake -S finder -B finder/build -DCMAKE_PREFIX_PATH="$prefix" "${@:2}" 2>&1 | tr -s '\n ' ' ' >said
}

# refuses REASON ARGUMENTS [CMAKE_FLAG...]: that project must fail, and give the reason.
refuses() {
  if find_tbe "${@:2}"; then
    echo "find_package(tbe $2) was accepted" >&2
    return 1
  fi
  grep -qF "$1" said || { cat said && return 1; }
}

check_cmake_requests() {
  local request
  for request in '' 0.0.1 0.1 '0.1.0 EXACT' 0.0.1...0.1 '0.1...<0.2' 0.1...2 \
    'COMPONENTS tbe tbe_valkey command'; do
    find_tbe "$request" || { cat said && return 1; }
  done
  for request in 0.1.1 1 '0.0.1 EXACT' '0.0.1...<0.1' 0.0.1...0.0.9 0.2...0.3; do
    refuses 'requested version' "$request"
  done
  refuses "tbe has no component 'gpu'" 'COMPONENTS tbe gpu'
  refuses '(64-bit)' '' -DCMAKE_SIZEOF_VOID_P=4
  find_tbe 'COMPONENTS command OPTIONAL_COMPONENTS gpu'
  grep -qF 'command: TRUE, gpu: FALSE' said
}

check_pkg_config() {
  build_c_example
  prints "15 0 3 4" ./lookup
  local status=0
  ./lookup cuda 2>error || status=$?
  ((status == 1))
  grep '^error 14: ' error
}

# The C interface's own tests must pass there, and every library of the archive must load.
check_oldest_linux() {
  local on_oldest=$root/tests/packaging/on_oldest_linux.sh cc=$root/.deps/compiler/bin/gcc test library
  with_tls_server "$on_oldest" "$prefix/bin/tbe" publish "$root/tests/files/version1.tbe" ADDRESS
  for test in capi ranking refresh; do
    "$cc" -std=c11 -pthread -iquote "$root" "$root/tests/capi/${test}_test.c" "${tbe_flags[@]}" -lm -o $test
    TEST_TMPDIR=$work "$on_oldest" ./$test >said 2>&1 || { cat said && return 1; }
  done
  # The program that loads them has empty functions in place of those that Triton gives its backends.
  nm -D --undefined-only "$prefix"/lib/triton/tbe/*.so | awk '$2 ~ /^TRITON/ { print "void " $2 "(void) {}" }' >triton.c
  "$cc" -rdynamic triton.c -xc - -ldl -o load <<'END'
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char** words) {
  if (dlopen(words[1], RTLD_NOW) != NULL) return 0;
  puts(dlerror());
  return 1;
}
END
  for library in "$prefix"/lib/{,triton/tbe/}*.so; do "$on_oldest" ./load "$library"; done
}

# The worst case of another build: the same SONAMEs and symbols, loaded first, and none works.
check_beside_decoys() {
  local libraries=("$pinned"/{abseil-cpp,crc32c,highway,hiredis,liburing}/lib/*
    "$pinned"/../env/lib/lib{crypto,ssl}.so.3)
  {
    nm -D --defined-only --without-symbol-versions "${libraries[@]}" |
      awk 'NF == 3 && $2 != "A" && $3 !~ /^_Z[A-Z]*(St|9__gnu_cxx)|^_init$|^_fini$/ { print $3 }'
    printf '%s\n' __cudaRegisterFatBinary cudaGetDeviceCount cudaGetErrorString cudaGetLastError
  } | sort -u | sed 's/.*/void &(void) { __builtin_trap(); }/' >decoy.c
  mkdir decoys
  cc -shared -fPIC decoy.c -o decoys/decoy.so
  for library in "${libraries[@]}"; do ln -s decoy.so "decoys/${library##*/}"; done
  build_c_example
  read -ra tbe_flags <<<"$(pkg-config --cflags --libs tbe_valkey) -Wl,-rpath,$prefix/lib"
  cc "$root/tests/valkey/print_row.c" "${tbe_flags[@]}" -o print_row

  local with_decoys=(LD_PRELOAD="$work/decoys/decoy.so" LD_LIBRARY_PATH="$work/decoys")
  # The client can learn that nothing is published only if OpenSSL and hiredis both work.
  grep 'no model is published' <(with_tls_server env "${with_decoys[@]}" ./print_row ADDRESS 2>&1)
  export "${with_decoys[@]}"
  prints "15 0 3 4" ./lookup
  prints "15 0 3 4" ./lookup auto
  use_command
  unset LD_PRELOAD LD_LIBRARY_PATH

  # Nor can the archive replace anything of theirs.
  each_library nm -D --defined-only --without-symbol-versions |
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
