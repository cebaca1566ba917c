#!/usr/bin/env bash
# conda_env.sh PREFIX LIST: installs the conda-forge packages named in LIST under PREFIX.
set -euo pipefail
prefix=$1 list=$2
installer=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "error: none of micromamba, mamba and conda is on PATH. One of them" \
    "(https://mamba.readthedocs.io) is needed to install the packages of $list." >&2
  exit 1
}
log=$("$installer" create -y -p "$prefix" --override-channels -c conda-forge --file "$list" 2>&1) || {
  tail -20 <<<"$log" >&2
  exit 1
}
