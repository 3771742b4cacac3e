#!/usr/bin/env bash
# Style, types, import layers and the manual. Needs the extras lint and docs.
set -euo pipefail
cd "$(dirname "$0")/.."

ruff check .
ruff format --check .
mypy
lint-imports
sphinx-build -q -W -b html docs docs/_build/html
