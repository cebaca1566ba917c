#!/usr/bin/env bash
# run.sh REPORTS [BAZEL_FLAG...]: installs the package, without CUDA, in the two ways that users do,
# and tests each. JUnit reports go to the folder REPORTS. The git URL gives the last commit.
set -euo pipefail
tests=$(dirname "$(readlink -f "$0")")
root=$(dirname "$(dirname "$tests")")
reports=$(realpath "$1")
shift
export TBE_CUDA=0 TBE_BAZEL_FLAGS=${*@Q} PIP_DISABLE_PIP_VERSION_CHECK=1
python=$("$root/tools/peers_env.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TORCHINDUCTOR_CACHE_DIR=$work/inductor

# Beside PyTorch and TorchRec.
"$python" -m pip wheel --quiet --no-deps "$root"
"$python" -m venv --system-site-packages from_wheel
from_wheel/bin/pip install --quiet --no-index ./tbe-*.whl
from_wheel/bin/python -m pytest --quiet --junitxml="$reports/wheel.xml" "$tests"

# With nothing but what the package asks for.
"$python" -m venv from_git
from_git/bin/pip install --quiet --constraint "$root/tools/peers-requirements.txt" \
  pytest "git+file://$root"
from_git/bin/python -m pytest --quiet --junitxml="$reports/git.xml" -m 'not gpu' \
  "$tests"/test_{package,model}.py

# Beside JAX, and still without PyTorch.
from_git/bin/pip install --quiet --no-compile --no-deps --requirement "$tests/jax-requirements.txt"
from_git/bin/python -m pytest --quiet --junitxml="$reports/jax.xml" -m 'not gpu' "$tests/test_jax.py"
