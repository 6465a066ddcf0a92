#!/usr/bin/env bash
# Installs worldport as a user would, from its wheel and from a git URL, and uses it outside the checkout.
# Dependencies are the newest that pip finds. LOCK only names the release of torch, as users choose their own build.
#
#   test-wheel.sh PYTHON LOCK
set -euo pipefail

python=$("$1" -c 'import sys; print(sys.executable)')
torch=$(grep '^torch==' "$2") root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m build --outdir "$work/dist" >"$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }
"$python" -m venv --without-pip "$work/venv"

cd "$work"
unset PYTHONPATH GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
export PATH=$work/venv/bin:$PATH WORLDPORT_CACHE=$work/cache OMP_NUM_THREADS=1 PIP_DISABLE_PIP_VERSION_CHECK=1
install() { "$python" -m pip --python venv/bin/python install --quiet --no-compile "$@"; }

install "$torch"
install dist/*.whl
# A call of ours that a library has deprecated is an error, so that it is changed before the library drops it.
cat >"$(python -c 'import site; print(site.getsitepackages()[0])')/sitecustomize.py" <<'PYTHON'
import warnings

for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
    warnings.filterwarnings("error", category=category, module=r"port(\.|$)")
PYTHON

set -x
PYTHONIOENCODING=cp1251 worldport devices
port dump-goldens camera-patch --frames 5
port verify camera-patch
port convert "$root/golden/upstream/checkpoint" -o converted
PYTHONIOENCODING=cp1251 port generate --actions j-28 -o left.mp4

# The repository is made from the source archive, so that it has uncommitted changes too, and cloned as on Windows.
mkdir repository
tar -xf dist/*.tar.gz -C repository --strip-components 1
git -C repository init --quiet
git -C repository -c core.compression=0 add --all
git -C repository -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit --quiet -m test
GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.autocrlf GIT_CONFIG_VALUE_0=true \
    install --force-reinstall --no-deps "git+file://$work/repository"
port generate --actions l-28 -o right.mp4
python "$root/scripts/check-turns.py" left.mp4 right.mp4
