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
wheel=$(echo tbe_lookup-*.whl)
"$python" -m venv --system-site-packages from_wheel
from_wheel/bin/pip install --quiet --no-index "$wheel"
from_wheel/bin/python -m pytest --quiet --junitxml="$reports/wheel.xml" "$tests"

# With the oldest NumPy, on the oldest Linux. auditwheel must agree with the wheel's tag.
"$python" -m venv oldest
oldest/bin/pip install --quiet --no-compile --constraint "$root/tools/peers-requirements.txt" \
  --requirement "$tests/oldest-requirements.txt" pytest "$wheel"
[[ $wheel == *-manylinux_2_28_x86_64.whl ]] || { echo "$wheel is not tagged manylinux" && exit 1; }
oldest/bin/auditwheel show --json "$wheel" >audit.json
grep -Eq '"overall_tag": "manylinux_2_(1[0-9]|2[0-8])_x86_64"' audit.json || { cat audit.json && exit 1; }
on_oldest_linux=$root/tests/packaging/on_oldest_linux.sh
bundle=$(echo oldest/lib/python*/site-packages/tbe/_bundle)
"$on_oldest_linux" "$bundle/tbe" inspect "$root/tests/files/version1.tbe" >/dev/null
"$on_oldest_linux" oldest/bin/python -m pytest --quiet --junitxml="$reports/oldest.xml" -m 'not gpu' \
  "$tests"/test_{features,lookup,managed,model,threads}.py

# With nothing but what the package asks for.
"$python" -m venv from_git
from_git/bin/pip install --quiet --constraint "$root/tools/peers-requirements.txt" \
  pytest "git+file://$root"
from_git/bin/python -m pytest --quiet --junitxml="$reports/git.xml" -m 'not gpu' \
  "$tests"/test_{package,model}.py

# Beside JAX, and still without PyTorch.
from_git/bin/pip install --quiet --no-compile --no-deps --requirement "$tests/jax-requirements.txt"
from_git/bin/python -m pytest --quiet --junitxml="$reports/jax.xml" -m 'not gpu' "$tests/test_jax.py"
