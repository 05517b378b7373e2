# A SkyPilot managed job: pretrain on a spot TPU slice, unattended. From the root of the checkout:
#
#   sky jobs launch scripts/skypilot.yaml --env DATA=gs://BUCKET/packed --env SAVE_DIR=gs://BUCKET/base
#
# This file has not run on a cloud. docs/devices.md says what was checked.
name: speechpt
workdir: .

resources:
  infra: gcp
  accelerators: tpu-v6e-16
  accelerator_args:
    # For v5litepod: v2-alpha-tpuv5-lite. For v5p: v2-alpha-tpuv5. For v2 to v4: tpu-ubuntu2204-base.
    runtime_version: v2-alpha-tpuv6e
  use_spot: true
  job_recovery:
    # A preempted slice is always replaced. So is one whose run saved and stopped on a signal, with status 75.
    recover_on_exit_codes: [75]
    # Status 70 and crashes get a limit, so that a lasting outage does not rent slices for ever.
    # SkyPilot cannot exempt a status from this, so it retries status 2 as well.
    max_restarts_on_errors: 5

envs:
  DATA: null # required: task.data
  SAVE_DIR: null # required: checkpoint.save_dir
  CONFIG: base # a shipped config, or a file in the checkout
  OVERRIDES: "" # section.key=value, with spaces between them and none inside

# Both scripts run on every host of every new slice.
setup: |
  set -e
  if [[ $SAVE_DIR != gs://?* ]]; then
    echo "SAVE_DIR=$SAVE_DIR would vanish with the slice. Give --env SAVE_DIR=gs://BUCKET/FOLDER." >&2
    exit 2
  fi
  # Without this, systemd may remove the data loader's shared memory whenever the last ssh session closes.
  sudo -n loginctl enable-linger "$(id -un)" || true
  # SkyPilot installs uv here.
  ~/.local/bin/uv venv --python 3.11 --allow-existing ~/speechpt-venv
  ~/.local/bin/uv pip install --python ~/speechpt-venv/bin/python ".[tpu,gcs]"

run: |
  set -e
  python=~/speechpt-venv/bin/python
  read -ra overrides <<<"$OVERRIDES"
  arguments=(--tpu --config "$CONFIG" "${overrides[@]}" "task.data=$DATA" "checkpoint.save_dir=$SAVE_DIR")

  # The doctor takes minutes, so it is skipped once the run has started and written its config.yaml.
  exists='import sys, fsspec; fs, path = fsspec.core.url_to_fs(sys.argv[1]); print(fs.exists(path))'
  started=$("$python" -c "$exists" "${SAVE_DIR%/}/config.yaml")
  if [ "$started" != True ]; then
    "$python" -m speechpt doctor "${arguments[@]}"
  fi
  exec "$python" -m speechpt pretrain "${arguments[@]}"
