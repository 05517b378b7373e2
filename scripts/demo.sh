#!/usr/bin/env bash
# Usage: scripts/demo.sh [AUDIO_DIR]
# Installs speechpt, makes manifests and pretrains a small model through XLA for about three minutes.
# If the corpus has transcripts, it then fine-tunes that model, estimates a language model and writes subtitles.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

case "$#:${1:-}" in
  0:) ;;
  1:-h | 1:--help) sed -n '2,4s/^# //p' "$0" && exit ;;
  1:*) [ -d "$1" ] || fail "$1 is not a folder. Give a folder of recordings, or nothing for a synthesised corpus." ;;
  *) fail "give at most one argument, a folder of recordings." ;;
esac

extra=$(xla_extra)
use_environment "$extra"
if [ "$extra" = tpu ]; then
  device=(--tpu)
elif "$python" -m pip show --quiet torch_xla 2>/dev/null; then
  export PJRT_DEVICE=CPU
  device=(--tpu)
else
  echo "torch_xla has no build for this machine, so the demo uses plain torch." >&2
  device=()
fi

run=runs/demo_$(date +%Y%m%d_%H%M%S)
audio=${1:-$run/audio}
if [ $# = 0 ]; then
  echo "No AUDIO_DIR was given, so the demo uses a small synthesised corpus of speech-like sounds." >&2
  "$python" "$root/scripts/synthesise_corpus.py" "$audio"
fi
"$python" -m speechpt.manifest --dest "$run/manifests" --valid-percent 0.05 -- "$audio"
"$python" -m speechpt.pretrain ${device[@]+"${device[@]}"} --config small \
  task.data="$run/manifests" checkpoint.save_dir="$run" \
  task.max_sample_size=32000 task.min_sample_size=8000 task.num_batch_buckets=1 dataset.max_tokens=256000 \
  optimization.max_update=450 dataset.validate_interval_updates=225
echo "loss_0 is the contrastive loss: 6.66 is chance. The log, TensorBoard's files and the checkpoint are in $run." >&2

if [ ! -f "$run/manifests/train.ltr" ]; then
  echo "The corpus has no transcripts, so there is nothing to fine-tune on. See docs/finetuning.md." >&2
  exit
fi
"$python" -m speechpt.finetune ${device[@]+"${device[@]}"} --config small model.w2v_path="$run" \
  task.data="$run/manifests" checkpoint.save_dir="$run/finetuned" \
  task.num_batch_buckets=1 dataset.max_tokens=400000 optimization.max_update=300 dataset.validate_interval_updates=150
clips=()
while IFS= read -r clip; do clips+=("$clip"); done < <(
  awk -F '\t' 'NR == 1 { root = $0 } NR > 1 && NR <= 4 { print root "/" $1 }' "$run/manifests/valid.tsv"
)
"$python" -m speechpt.transcribe ${device[@]+"${device[@]}"} "$run/finetuned" "${clips[@]}"
echo "These clips were not trained on. What they say:" >&2
head -n 3 "$run/manifests/valid.wrd" >&2

"$python" -m speechpt.lm "$run/manifests/train.wrd" --dest "$run/lm.arpa" --order 3 --vocabulary "$run/finetuned"
decoding=()
if (use_environment "$extra,lm"); then
  decoding=(--lm "$run/lm.arpa")
else
  echo "The lm extra does not install here, so the subtitles come from greedy decoding." >&2
fi
"$python" -m speechpt.transcribe "$run/finetuned" "${clips[@]}" ${decoding[@]+"${decoding[@]}"} \
  --format srt --dest "$run/subtitles"
