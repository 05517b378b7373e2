#!/usr/bin/env bash
# Usage: scripts/check_gpu.sh [SPEECH_DIR]
# Installs speechpt, runs the CUDA tests, and measures every GPU row of docs/performance.md. It needs no data and no
# model: without SPEECH_DIR, a folder of transcribed FLAC files at 16 kHz, it synthesises speech.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

speech=${1:+$(cd "$1" && pwd)}
use_environment dev
python=$(cd "$(dirname "$python")" && pwd)/python
cd "$root"
"$python" -c "
import sys, torch
from speechpt.backend.choose import open_backend
from speechpt.cli.args import exit_status
sys.exit(exit_status('check_gpu.sh', lambda: print(open_backend('cuda').name, 'with torch', torch.__version__) or 0))"

status=0
"$python" -m pytest -m cuda --numprocesses auto --maxprocesses 6 --quiet || status=1
"$python" benchmarks/against_transformers.py --device cuda ${speech:+--speech "$speech"} || status=1
"$python" benchmarks/transcribing.py --device cuda --turns 3 ${speech:+"$speech"} || status=1
exit $status
