#!/usr/bin/env bash
# The tests on the newest Python, and on the oldest with the lowest declared dependencies. Needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for pair in "3.13 highest" "3.11 lowest-direct"; do
    read -r python resolution <<<"$pair"
    uv venv --quiet --python "$python" "$scratch/$python"
    uv pip install --quiet --python "$scratch/$python" --resolution "$resolution" -e ".[test]"
    "$scratch/$python/bin/pytest" -q -n auto
done
