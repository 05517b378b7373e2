#!/usr/bin/env bash
# Usage: scripts/test.sh [pytest options]
# Installs speechpt, then runs ruff, mypy and pytest. SPEECHPT_TEST_DATA names the reference data (CONTRIBUTING.md).
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

use_environment xla,dev
if [ -d "${SPEECHPT_TEST_DATA:-}" ]; then
  SPEECHPT_TEST_DATA=$(cd "$SPEECHPT_TEST_DATA" && pwd)
fi
python=$(cd "$(dirname "$python")" && pwd)/python
cd "$root"
"$python" -m ruff check
"$python" -m ruff format --check
"$python" -m mypy
"$python" -m compileall -q speechpt  # tests start many processes, which may not be allowed to cache bytecode
"$python" -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
