#!/usr/bin/env bash
# Builds the wheel from the source archive, installs it outside the checkout, and uses it as a user would.
#
#   test-wheel.sh PYTHON LOCK
set -euo pipefail

python=$1 lock=$2 scripts=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m build --outdir "$work/dist" >"$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }
"$python" -m venv "$work/venv"
"$work/venv/bin/python" -m pip install --quiet --no-compile --constraint "$lock" "$work"/dist/*.whl

cd "$work"
unset PYTHONPATH
export PATH=$work/venv/bin:$PATH WORLDPORT_CACHE=$work/cache
set -x
worldport devices
port dump-goldens camera-patch block --frames 5
port verify camera-patch block
port generate --actions j-28 -o left.mp4
port generate --actions l-28 -o right.mp4
python "$scripts/check-turns.py" left.mp4 right.mp4
