#!/usr/bin/env bash
# Checks that a plain Bazel 9 resolves tbe's modules and loads all its packages, with tbe as the root
# module and as a dependency. It uses none of the overrides with which tools/bazel builds offline, since
# they hide a version that does not exist and a rule that is not loaded. Nothing is compiled.
set -Eeuo pipefail
trap 'echo "$0:$LINENO: failed: $BASH_COMMAND" >&2' ERR
here=$(dirname "$(readlink -f "$0")")
root=${here%/tests/packaging}
env=$("$root/tools/cached_env.sh" bazel9 "$here/bazel9-env.txt")
install=$(dirname "$env"/share/bazel/install/*/A-server.jar)
find "$install" -type f -exec touch -d '+20 years' {} + # tools/bootstrap.sh says why

work=$(mktemp -d)
stop_server() { (cd "$work/$1" && PATH=$work/bin "$work/bazel" shutdown) || true; }
trap 'stop_server tbe; stop_server project; chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"
"$here/offline_registry.sh" registry "$install/embedded_tools/MODULE.bazel"

# Bazel reads a copy of the checkout, because some of the checks below spoil it on purpose.
mkdir tbe project
tar -C "$root" -c --exclude={./.git,./.deps,'./bazel-*',./.bazelrc.local} . | tar -C tbe -x
cat >project/MODULE.bazel <<'END'
bazel_dep(name = "tbe")
local_path_override(module_name = "tbe", path = "../tbe")
END

# This folder is the PATH of a machine that has Bazel and no conda.
mkdir bin
for program in bash cat cut readlink sha256sum uname; do ln -s "$(type -P "$program")" bin; done
cat >bazel <<END
#!/usr/bin/env bash
exec "$env/bin/bazel-real" --server_javabase="$env/lib/jvm" --install_base="$install" \\
  --output_user_root="$work/out" --nosystem_rc --nohome_rc --bazelrc="$work/bazelrc" "\$@"
END
chmod +x bazel && ln -s ../bazel bin
echo "common --registry=file://$work/registry --repository_disable_download --lockfile_mode=off" \
  "--noshow_progress --repo_env=TBE_CUDA=0" >bazelrc

bazel() { env -u BAZEL_REAL -u TBE_BAZEL PATH="$work/bin" TBE_CACHE="$work/cache" "$work/tbe/tools/bazel" "$@"; }

# refuses REASON ARGUMENT...: Bazel must fail, and give the reason.
refuses() {
  if bazel "${@:2}" >"$work/said" 2>&1; then
    echo "bazel ${*:2} did not fail with: $1" >&2
    return 1
  fi
  grep -qF "$1" "$work/said" || { cat "$work/said" && return 1; }
}

# loads_every_package REPOSITORY: each BUILD file of the checkout must be a package that Bazel loads.
loads_every_package() {
  bazel query "$1//...:*" --output=package >"$work/packages"
  diff <(cd "$work/tbe" && find . -name BUILD -printf '%P\n' | sed 's|/\?BUILD$||' | sort) \
    <(sed "s|^$1//||" "$work/packages" | sort)
}

# unpacked NAME FILE...: stands in for a library's archive, with empty files and our own BUILD file.
unpacked() {
  for file in REPO.bazel "${@:2}"; do install -Dm644 /dev/null "$work/archives/$1/$file"; done
  cp "$root/tools/$1.BUILD" "$work/archives/$1/BUILD"
}

check_as_root() {
  [[ $(bazel info release) == "release 9."* ]]
  loads_every_package ''

  unpacked crc32c LICENSE src/a.h
  unpacked hiredis COPYING a.c a.h
  unpacked nlohmann_json include/a.h
  unpacked liburing src/{,arch/,include/}a.h
  # Only WORKSPACE uses these two files, so they are loaded as packages.
  cp -r "$work/archives/"{nlohmann_json,liburing} .
  rm {nlohmann_json,liburing}/REPO.bazel
  bazel query --override_repository=+archives+{crc32c="$work/archives/crc32c",hiredis="$work/archives/hiredis"} \
    '@crc32c + @hiredis + @openssl//:ssl + //nlohmann_json:json + //liburing + @tbe_licenses//:*' >/dev/null
  rm -r nlohmann_json liburing
}

# Downloads are off, and the registry has no hiredis. So this also shows that a project which does not
# link //:valkey needs neither the module nor the sources.
check_as_dependency() {
  loads_every_package @tbe
  [[ $(bazel mod dump_repo_mapping tbe+) == *'"hiredis":"tbe++archives+hiredis"'* ]]
}

# The checks above mean something only if this Bazel and this registry refuse what the real ones do.
check_that_faults_show() {
  sed -i '/rules_shell/d' packaging/BUILD
  refuses "name 'sh_binary' is not defined" query //packaging:all
  sed -i '/name = "highway"/s/version = "[^"]*"/version = "1.4.99"/' MODULE.bazel
  refuses 'module highway@1.4.99 not found in registries' query //:all
}

check_choice_of_bazel() {
  printf '#!/usr/bin/env bash\necho bazelisk "$@"\n' >"$work/bin/bazelisk" && chmod +x "$work/bin/bazelisk"
  [[ $(bazel info 'a b') == 'bazelisk info a b' ]]
  [[ $(BAZEL_REAL='' TBE_BAZEL='echo' tools/bazel info) == info ]]
  [[ $(BAZEL_REAL='echo' tools/bazel info) == info ]]
  rm "$work/bin/bazelisk"
  ln -sf "$work/tbe/tools/bazel" "$work/bin/bazel" # A link to the script itself is no Bazel.
  refuses 'Put bazelisk' info
}

cd "$work/tbe" && check_as_root
cd "$work/project" && check_as_dependency
cd "$work/tbe" && check_that_faults_show
check_choice_of_bazel
echo "Bazel 9 loads all $(wc -l <"$work/packages") packages, as the root module and as a dependency."
