#!/usr/bin/env bash
# bazel_consumer.sh bzlmod|workspace EXPECTED [BAZEL_FLAG...]: builds and runs, in a temporary
# folder, a project that has an Abseil of its own and depends on this checkout's HEAD by git URL.
# EXPECTED is //tests/packaging:consumer, whose output the project's must equal. The WORKSPACE
# project's Abseil is the oldest that docs/linking.md promises.
set -euo pipefail
mode=$1 expected=$("$2")
shift 2
root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
origin="remote = \"file://$root\", commit = \"$(git -C "$root" rev-parse HEAD)\""
modules=$(readlink -f "$root/.deps/modules")

work=$(mktemp -d)
bazel() { "$root/tools/bazel" --output_base="$work/out" "$@"; }
trap 'bazel shutdown; chmod -R u+w "$work"; rm -rf "$work"' EXIT
mkdir "$work/project" && cd "$work/project"
cp -r "$modules/abseil-cpp" ../own_abseil
cp "$root/tests/packaging/consumer.cc" .

cat >BUILD <<'END'
[cc_binary(
    name = "server_" + name,
    srcs = ["consumer.cc"],
    copts = ["-std=c++20"],
    deps = [
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
    ] + deps,
) for name, deps in {
    "cpu": ["@tbe//:cpu"],
    "cuda": ["@tbe//:cuda"],
    "valkey": ["@tbe//:cpu", "@tbe//:valkey"],
}.items()]
END
echo "common --repo_env=TBE_CUDA=${TBE_CUDA:-0}" >.bazelrc

case $mode in
  bzlmod)
    touch WORKSPACE.bzlmod # or Bazel 7 would download its defaults for WORKSPACE too
    cat >MODULE.bazel <<END
bazel_dep(name = "abseil-cpp", repo_name = "com_google_absl")
bazel_dep(name = "tbe")
git_override(module_name = "tbe", $origin)
END
    # tools/bazel stands in for the registry. Only tbe's own tests use the last two.
    flags=(--override_module={abseil-cpp="$work/own_abseil",googletest=,google_benchmark=})
    # Each of these would break the library if it took effect there.
    flags+=(-c opt --copt={-ffast-math,-ffp-contract=fast,-fno-exceptions} --cxxopt=-std=c++14)
    ;;
  workspace)
    oldest=$("$root/tools/cached_env.sh" abseil "$root/tests/packaging/oldest-abseil-env.txt")
    rm ../own_abseil/{BUILD,include/absl,lib/*}
    ln -s "$oldest/include/absl" ../own_abseil/include
    ln -s "$oldest"/lib/libabsl_*.so.* ../own_abseil/lib
    echo 'cc_library(name = "all_libs", srcs = glob(["lib/*"]), hdrs = glob(["include/**"]),
      includes = ["include"], visibility = ["//visibility:public"])' >../own_abseil/BUILD
    cat >WORKSPACE <<END
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
local_repository(name = "com_google_absl", path = "../own_abseil")
[local_repository(name = n, path = "$modules/" + n)
 for n in ["crc32c", "highway", "hiredis", "liburing", "nlohmann_json"]]
git_repository(name = "tbe", $origin, repo_mapping = {"@abseil-cpp": "@com_google_absl"})
load("@tbe//tools:deps.bzl", "tbe_dependencies")
tbe_dependencies()
END
    # This project also has the machine's own compiler and OpenSSL, as a build without conda does.
    # The kernels include no Abseil, so one instruction set is enough of them.
    flags=(--config=workspace -c fastbuild --repo_env={CC=gcc,TBE_OPENSSL=} --copt=-DHWY_COMPILE_ONLY_STATIC)
    ;;
esac

bazel build "${flags[@]}" "$@" //:all
for server in bazel-bin/server_{cpu,cuda,valkey}; do
  output=$("$server")
  [[ $output == "15 0 3 4"$'\n'* ]]
  diff <(echo "$expected") <(echo "$output")
done

# All that the servers take from any Abseil comes from the project's.
abseils=$(bazel cquery "${flags[@]}" "$@" 'filter("//absl/", deps(//:all))' \
  --output=starlark --starlark:expr=target.label.workspace_root | sort -u)
[[ $work/out/$abseils/BUILD -ef ../own_abseil/BUILD ]]

# Only the server that asks for the client depends on hiredis or OpenSSL.
users=$(bazel cquery "${flags[@]}" "$@" '//:all intersect rdeps(//:all, filter("hiredis|openssl", deps(//:all)))' \
  --output=starlark --starlark:expr=target.label.name)
[[ $users == server_valkey ]]
