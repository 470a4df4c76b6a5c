#!/bin/sh
# VNN-COMP's harness calls this once: install_tool.sh v1
set -eu
[ "${1:-}" = v1 ] || { echo "usage: $0 v1" >&2; exit 1; }
cd "$(dirname "$0")/.."
"${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet .
