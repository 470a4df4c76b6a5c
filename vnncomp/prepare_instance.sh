#!/bin/sh
# The harness calls this before each instance. It only brings the libraries into the disk's cache.
set -eu
[ "${1:-}" = v1 ] && [ $# -eq 4 ] || { echo "usage: $0 v1 CATEGORY NETWORK PROPERTY" >&2; exit 1; }
PATH="$(dirname "$0")/../.venv/bin:$PATH" python -c "import lipjax.verifier.instance, onnxruntime"
