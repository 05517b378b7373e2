#!/usr/bin/env bash
# Usage: scripts/test.sh [pytest options]
# Installs speechpt and a browser, then runs ruff, mypy and pytest. SPEECHPT_TEST_DATA names the reference data (CONTRIBUTING.md).
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

# The review page is tested in a real browser. SPEECHPT_BROWSER names one that is not on the PATH.
install_browser() {
  local as_root=()
  [ -z "${SPEECHPT_BROWSER:-}" ] && ! command -v chromium chromium-browser google-chrome >/dev/null || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo --non-interactive)
  echo "Installing Chromium, for the tests of the review page." >&2
  { "${as_root[@]}" apt-get update -qq && "${as_root[@]}" apt-get install -qq --no-install-recommends chromium; } >/dev/null ||
    fail "the tests need Chromium or Chrome. Install one, or name it in the variable SPEECHPT_BROWSER."
}

use_environment xla,dev
install_browser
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
