#!/usr/bin/env bash
# offline_registry.sh DIR BAZEL_TOOLS_MODULE: writes a Bazel registry that needs no network into DIR.
#
# It has the versions in registry_versions.txt, and those that Bazel asks for in its own module file,
# BAZEL_TOOLS_MODULE. Any other version fails to resolve, as one does that the public registry lacks.
# The modules' contents are stand-ins, which have just enough for tbe's packages to be loaded.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
bazel_tools=$(readlink -f "$2")
mkdir -p "$1" && cd "$1"

put() { mkdir -p "$(dirname "$1")" && cat >"$1"; }

echo '{"module_base_path": "sources"}' >bazel_registry.json
{
  grep -v '^#' "$here/registry_versions.txt"
  sed -n 's/^bazel_dep(name = "\([^"]*\)", version = "\([^"]*\)".*/\1 \2/p' "$bazel_tools"
} | while read -r name versions; do
  put "modules/$name/metadata.json" <<<'{}'
  put "sources/$name/BUILD" </dev/null
  put "sources/$name/MODULE.bazel" </dev/null
  for version in $versions; do
    put "modules/$name/$version/MODULE.bazel" <<<"module(name = \"$name\", version = \"$version\")"
    put "modules/$name/$version/source.json" <<<"{\"type\": \"local_path\", \"path\": \"$name\"}"
  done
done

# Bazel 9 has no C++ or shell rules of its own. These have the load paths of the real ones.
cd sources
for path in rules_cc/cc/cc_{binary,library,test} rules_shell/shell/sh_{binary,test}; do
  put "${path%/*}/BUILD" </dev/null
  put "$path.bzl" <<<"def ${path##*/}(name, **_): native.filegroup(name = name)"
done
put rules_cc/cc/find_cc_toolchain.bzl <<<$'def find_cc_toolchain(_): pass\ndef use_cc_toolchain(): return []'
put rules_cc/cc/common/BUILD </dev/null
put rules_cc/cc/common/cc_info.bzl <<<'CcInfo = provider()'
touch abseil-cpp/LICENSE highway/LICENSE liburing/LICENSE nlohmann_json/LICENSE.MIT
