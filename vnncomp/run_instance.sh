#!/bin/sh
# The harness times this. The category is not used.
set -eu
[ "${1:-}" = v1 ] && [ $# -eq 6 ] || { echo "usage: $0 v1 CATEGORY NETWORK PROPERTY RESULT SECONDS" >&2; exit 1; }
PATH="$(dirname "$0")/../.venv/bin:$PATH" python -m lipjax verify --out "$5" --force --timeout "$6" -- "$3" "$4" ||
    echo error >"$5"
