#!/usr/bin/env bash
# lint.sh [FILE...]: runs each linter on the files of its language, by default on all that Git
# tracks. It changes no source. clang-tidy sees a header through the sources that include it.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "$0")")")
if (($# > 0)); then
  files=$(realpath -e --relative-to="$root" "$@")
else
  files=$(git -C "$root" ls-files)
fi
cd "$root"

linters=$(tools/cached_env.sh lint tools/lint-env.txt)
TBE_BAZEL='' tools/bazel --version >/dev/null # installs buildifier
bin=$linters/bin

failed=()
# check NAME PATTERN XARGS_ARGUMENT...: runs a linter on the files that match.
check() {
  sed -En "\%$2%p" <<<"$files" | xargs -r -d '\n' "${@:3}" || failed+=("$1")
}

check clang-format '\.(h|c|cc|cu|cuh)$' "$bin/clang-format" --dry-run -Werror
check buildifier '(^|/)(BUILD|WORKSPACE)$|\.(bzl|bazel)$' .deps/env/bin/buildifier -mode=check -lint=warn
check shellcheck '\.sh$|^tools/bazel$|^\.ci/run$' "$bin/shellcheck"
check "ruff check" '\.py$' "$bin/ruff" check --quiet --no-cache
check "ruff format" '\.py$' "$bin/ruff" format --quiet --no-cache --diff
files=$(sed -E '/^tests\/.*\.py$/d' <<<"$files")
# The package is checked against PyTorch's own annotations.
package='^python/.*\.py$|^benchmarks/(python_overhead|prefetch)\.py$'
if grep -Eq "$package" <<<"$files"; then
  MYPYPATH=python check "mypy on the package" "$package" "$bin/mypy" --no-error-summary \
    --cache-dir="$linters/mypy-package-cache" --python-version=3.12 --native-parser \
    --python-executable="$(tools/peers_env.sh)"
fi
files=$(sed -E "\%$package%d" <<<"$files")
check mypy '\.py$' "$bin/mypy" --cache-dir="$linters/mypy-cache" --no-error-summary

# The build says how each source is compiled.
if sources=$(grep '\.cc$' <<<"$files"); then
  database=$(mktemp -d)
  trap 'rm -rf "$database"' EXIT
  # shellcheck disable=SC2046 # a word for each top-level directory
  tools/compdb.py --directory="$database" $(cut -d/ -f1 <<<"$sources" | sort -u | sed 's|.*|//&/...|')
  check clang-tidy '\.cc$' tools/tidy.py "$bin" "$database/compile_commands.json"
fi

if ((${#failed[@]} > 0)); then
  printf 'lint: %s failed\n' "${failed[@]}" >&2
  exit 1
fi
