#!/usr/bin/env bash
# cached_env.sh NAME LIST: prints the path of an environment that has the conda-forge packages named
# in LIST. The first call installs it into the cache.
set -euo pipefail
cache=${TBE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tbe}
env=$cache/$1-$(sha256sum "$2" | cut -c1-12)
mkdir -p "$cache"
(
  flock 9
  [[ -e $env/ready ]] && exit
  echo "Installing the packages of $2 in $env (once)"
  rm -rf "$env"
  "$(dirname "$(readlink -f "$0")")/conda_env.sh" "$env" "$2"
  touch "$env/ready"
) 9>"$env.lock" >&2
echo "$env"
