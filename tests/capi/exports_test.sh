#!/usr/bin/env bash
# exports_test.sh LIBRARY HEADER: the library exports the header's functions and nothing else, and
# names no CUDA library. So it loads without a driver, and beside any other CUDA runtime.
set -euo pipefail
declared=$(sed 's|//.*||' "$2" | grep -o '\btbe_[a-z_]*(' | tr -d '(' | sort)
exported=$(nm -D --defined-only --format=just-symbols "$1" | sort)
diff <(echo "$declared") <(echo "$exported")

needed=$(objdump -p "$1" | grep NEEDED)
if grep -E 'libcu|libnv' <<<"$needed"; then
  echo "the library needs CUDA in order to load" >&2
  exit 1
fi
