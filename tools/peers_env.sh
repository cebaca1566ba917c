#!/usr/bin/env bash
# Prints the path of a Python that has NumPy, PyTorch for the CPU, FBGEMM, TorchRec and pytest at
# pinned versions. The first call installs it into the cache.
set -euo pipefail
tools=$(dirname "$(readlink -f "$0")")
cache=${TBE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tbe}
env=$cache/peers-$(cat "$tools/peers-env.txt" "$tools/peers-requirements.txt" | sha256sum | cut -c1-12)
mkdir -p "$cache"
(
  flock 9
  [[ -e $env/ready ]] && exit
  echo "Installing PyTorch and TorchRec in $env (once)"
  rm -rf "$env"
  "$tools/conda_env.sh" "$env" "$tools/peers-env.txt"
  "$env/bin/python" -m pip install --quiet --no-deps --root-user-action=ignore \
    --requirement "$tools/peers-requirements.txt"
  touch "$env/ready"
) 9>"$env.lock" >&2
echo "$env/bin/python"
