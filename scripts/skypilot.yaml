# A SkyPilot managed job: pretrain or fine-tune on a spot TPU slice, unattended. From the root of the checkout:
#
#   sky jobs launch scripts/skypilot.yaml --env DATA=gs://BUCKET/packed --env SAVE_DIR=gs://BUCKET/base
#
# This file has not run on a cloud. docs/devices.md says what was checked.
name: speechpt

# The code alone. A `workdir` would also upload any recordings, manifests and runs that lie in the checkout.
file_mounts:
  ~/speechpt/speechpt: ./speechpt
  ~/speechpt/configs: ./configs
  ~/speechpt/pyproject.toml: ./pyproject.toml
  ~/speechpt/README.md: ./README.md

resources:
  infra: gcp
  accelerators: tpu-v6e-16
  accelerator_args:
    # For v5litepod: v2-alpha-tpuv5-lite. For v5p: v2-alpha-tpuv5. For v2 to v4: tpu-ubuntu2204-base.
    runtime_version: v2-alpha-tpuv6e
  use_spot: true
  job_recovery:
    # A preempted slice is replaced. So is one whose run lost a host or its store (70), or saved on a signal (75).
    recover_on_exit_codes: [70, 75]
    # Any other failure would happen again.
    max_restarts_on_errors: 0

envs:
  DATA: null # required: task.data
  SAVE_DIR: null # required: checkpoint.save_dir
  MAX_HOURS: "24" # by the clock, from this job's first start. The run then saves, and the job ends.
  COMMAND: pretrain # or finetune, with model.w2v_path in OVERRIDES
  CONFIG: "" # a shipped config, or a file in configs/; by default the command's own
  OVERRIDES: "" # section.key=value, with spaces between them and none inside

# Both scripts run on every host of every new slice.
setup: |
  set -e
  refuse() { echo "$1" >&2 && exit 2; }
  [[ $SAVE_DIR == gs://?* ]] || refuse "SAVE_DIR would vanish with the slice. Give --env SAVE_DIR=gs://BUCKET/FOLDER."
  [[ $MAX_HOURS =~ ^[0-9]*\.?[0-9]+$ ]] || refuse "MAX_HOURS=$MAX_HOURS is not a number. Give --env MAX_HOURS=24."
  [[ $COMMAND =~ ^(pretrain|finetune)$ ]] || refuse "COMMAND=$COMMAND is neither pretrain nor finetune."
  [[ $OVERRIDES != *stop_time_hours* ]] || refuse "A run that stops is started again here. Give --env MAX_HOURS instead."
  # Without this, systemd may remove the data loader's shared memory whenever the last ssh session closes.
  sudo -n loginctl enable-linger "$(id -un)" || true
  # SkyPilot installs uv here.
  timeout 10m ~/.local/bin/uv venv --python 3.11 --allow-existing ~/speechpt-venv
  timeout 30m ~/.local/bin/uv pip install --python ~/speechpt-venv/bin/python "$HOME/speechpt[tpu,gcs]"
  timeout 10m ~/speechpt-venv/bin/python -c 'from speechpt.backend.choose import load_libpython; load_libpython(); import torch_xla'

run: |
  set -e
  python=~/speechpt-venv/bin/python
  read -ra overrides <<<"$OVERRIDES"
  [[ $CONFIG != configs/* ]] || CONFIG=~/speechpt/$CONFIG
  arguments=(--tpu ${CONFIG:+--config "$CONFIG"} "${overrides[@]}" "task.data=$DATA" "checkpoint.save_dir=$SAVE_DIR")

  # The job's deadline is kept in the run folder, under an id that SkyPilot keeps when it replaces a slice.
  state=$(timeout 10m "$python" -c '
  import os, time
  from speechpt.util.paths import locate
  run = locate(os.environ["SAVE_DIR"])
  file = run / (".deadline." + os.environ.get("SKYPILOT_TASK_ID", "job"))
  if not file.exists():
      file.write(str(round(time.time() + 3600 * float(os.environ["MAX_HOURS"]))).encode())
  print(int(file.read()), (run / "config.yaml").exists())')
  read -r deadline started <<<"$state"

  # Runs speechpt until the deadline, when it gets a signal and ten minutes to save.
  speechpt() {
    local left=$((deadline - $(date +%s))) status=124
    if ((left > 0)); then
      timeout --foreground --kill-after 10m "$left" "$python" -m speechpt "$@" && return || status=$?
    fi
    # One host's signal stops them all, perhaps just before their own deadline.
    if ((status == 124 || (status == 75 && $(date +%s) > deadline - 60))); then
      echo "The job has used its MAX_HOURS=$MAX_HOURS. Launch it again to go on from the last checkpoint." >&2
      exit 124
    fi
    exit "$status"
  }

  # The doctor takes minutes, so it is skipped once the run has started and written its config.yaml.
  if [ "$started" != True ]; then
    [ "$COMMAND" = pretrain ] || checked=--finetune
    speechpt doctor $checked "${arguments[@]}"
  fi
  speechpt "$COMMAND" "${arguments[@]}"
