#!/usr/bin/env bash
# Usage: scripts/launch_tpu_pod.sh --name NAME --zone ZONE --accelerator-type TYPE [OPTIONS] -- ARGUMENTS
# Creates a spot TPU slice, installs this checkout and runs `speechpt.pretrain --tpu` on every worker. After a
# preemption it creates the slice again and resumes. When the run ends it deletes the slice.
#
#   --name NAME              the slice's name
#   --zone ZONE              for example us-east5-b
#   --accelerator-type TYPE  for example v4-32, v5litepod-16, v5p-16 or v6e-16
#   --finetune               run `speechpt.finetune` instead
#   --project PROJECT        default: gcloud's current project
#   --setup FILE             a bash script that every worker of a new slice runs first, to mount or copy the data
#   --create-flag FLAG       one more flag for `gcloud compute tpus tpu-vm create`, such as --network=NAME; repeatable
#   --keep                   do not delete the slice at the end; it goes on costing money
#   --dry-run                print the gcloud commands and run none
#
# The command's ARGUMENTS must hold checkpoint.save_dir=gs://BUCKET/FOLDER, or an absolute path on a shared mount.
# A --config FILE is on this machine. Every other path is on the workers, and a relative one starts at their home.
# Ctrl-C saves the run and deletes the slice. The same command resumes the run, or attaches to it if it is alive.

# No -e: a failed command or a closed pipe must not end the only process that looks after the slice.
set -uo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh" || exit

# Waits count polls, because the clock jumps when a laptop sleeps.
POLL_SECONDS=30
GRACE_POLLS=4      # for a preemption to show in the slice's state after the run has ended
PATIENCE_POLLS=30  # for a run to save, or for a slice to answer again
SHORT_POLLS=60     # a slice that trained for less may not have reached a checkpoint
MAX_SHORT_SLICES=10
MAX_FAILURES=5
MAX_CAPACITY_TRIES=150 # about a day
POD=speechpt-pod       # the folder in each worker's home

say() { printf '%s: %s\n' "${0##*/}" "$1" >&2; }

pause() {
  sleep "$1" >/dev/null 2>&1 &
  wait $! # unlike a command in the foreground, this lets a trap run at once
}

show() {
  local word plain='^[-A-Za-z0-9_=./:,@]+$' quote="'\\''" line=
  for word; do
    [[ $word =~ $plain ]] || word=\'${word//\'/$quote}\'
    line="$line $word"
  done
  printf '%s\n' "${line# }"
}

read_options() {
  name='' zone='' accelerator='' project='' setup='' keep='' dry_run='' runtime='' labels='' create_flags=()
  command=pretrain
  while [ $# -gt 0 ]; do
    case $1 in
      --) shift && break ;;
      -h | --help) sed -n '2,/^$/s/^# \{0,1\}//p' "$0" && exit ;;
      --finetune) command=finetune ;;
      --keep) keep=1 ;;
      --dry-run) dry_run=1 ;;
      --name=* | --zone=* | --accelerator-type=* | --project=* | --setup=* | --create-flag=*)
        set_option "${1%%=*}" "${1#*=}"
        ;;
      --name | --zone | --accelerator-type | --project | --setup | --create-flag) set_option "$1" "${2:-}" && shift ;;
      *) fail "there is no option $1. Put the command's arguments after --; --help lists the options." ;;
    esac
    shift
  done
  local word='^[a-z]([-a-z0-9]*[a-z0-9])?$'
  [[ $name =~ $word ]] || fail "give --name a name of lowercase letters, digits and hyphens, such as speechpt-base."
  [[ $zone =~ $word ]] || fail "give --zone a zone, such as us-east5-b."
  case $accelerator in
    v[234]-[1-9]*) : "${runtime:=tpu-ubuntu2204-base}" ;;
    v5litepod-[1-9]*) : "${runtime:=v2-alpha-tpuv5-lite}" ;;
    v5p-[1-9]*) : "${runtime:=v2-alpha-tpuv5}" ;;
    v6e-[1-9]*) : "${runtime:=v2-alpha-tpuv6e}" ;;
    *) fail "give --accelerator-type one of v2-N, v3-N, v4-N, v5litepod-N (that is v5e), v5p-N and v6e-N." ;;
  esac
  [[ -z $setup || (-f $setup && -r $setup) ]] || fail "cannot read $setup. Give --setup a bash script on this machine."
  read_arguments "$@"
}

set_option() {
  [[ -n $2 && $2 != -- ]] || fail "$1 needs a value; see --help."
  case $1:$2 in
    --name:*) name=$2 ;;
    --zone:*) zone=$2 ;;
    --accelerator-type:*) accelerator=$2 ;;
    --project:*) project=$2 ;;
    --setup:*) setup=$2 ;;
    --create-flag:--version=*) runtime=${2#*=} ;;
    --create-flag:--labels=*) labels=$labels,${2#*=} ;;
    --create-flag:--zone* | --create-flag:--project* | --create-flag:--accelerator-type*)
      fail "give ${2%%=*} to this script itself, not to --create-flag."
      ;;
    --create-flag:--?*) create_flags+=("$2") ;;
    *) fail "--create-flag $2 is not a flag. Write each as one word, such as --create-flag=--network=NAME." ;;
  esac
}

read_arguments() {
  local config=base folder='' suffix override="^[+]*checkpoint[.]save_dir=['\"]?(.*[^'\"])?['\"]?\$"
  local shipped=$root/configs
  [ "$command" = pretrain ] || config=auto shipped=$shipped/finetune
  arguments=() save_dir='' config_file=''
  while [ $# -gt 0 ]; do
    case $1 in
      --config=* | --config-name=*) config=${1#*=} ;;
      --config-dir=*) folder=${1#*=}/ ;;
      --config | --config-name) config=${2:-} && shift ;;
      --config-dir) folder=${2:-}/ && shift ;;
      *)
        arguments+=("$1")
        if [[ $1 =~ $override ]]; then save_dir=${BASH_REMATCH[1]:-}; fi
        ;;
    esac
    shift
  done
  case $save_dir in
    gs://?* | /?*) ;;
    *) fail "the checkpoints must outlive the slice. After --, give checkpoint.save_dir=gs://BUCKET/FOLDER, or an \
absolute path on a shared mount." ;;
  esac
  if [[ -n $folder || $config == */* || ! -f $shipped/$config.yaml ]]; then
    [[ $config == /* ]] || config=$folder$config
    [[ $config != \~/* ]] || config=$HOME${config#\~}
    for suffix in .yml .yaml ''; do
      if [ -f "$config$suffix" ]; then config_file=$config$suffix; fi
    done
    [ -n "$config_file" ] || fail "there is no config '$config'. Give --config a shipped name or a local file."
    config=$POD/checkout/config.yaml
  fi
  arguments=("--config=$config" "${arguments[@]}")

  # A mistyped key is cheaper to find here, if speechpt is installed, than on a slice. Models stay unopened.
  if "$venv/bin/python" -c 'import speechpt.pretrain' 2>/dev/null; then
    "$venv/bin/python" -m "speechpt.$command" --tpu --print-config "--config=${config_file:-$config}" \
      "${arguments[@]:1}" model.w2v_path=null checkpoint.finetune_from_model=null >/dev/null
    [ $? != 2 ] || exit 2
  fi
}

# Made once, so that every slice of this launch gets the same code. Users' text travels in files, ended by NULs.
pack() (
  set -e
  mkdir "$work/$POD" "$work/checkout"
  [ -z "$setup" ] || cat <"$setup" >"$work/checkout/setup.sh"
  [ -z "$config_file" ] || cat <"$config_file" >"$work/checkout/config.yaml"
  printf '%s\0' "${arguments[@]}" >"$work/checkout/arguments"
  printf '%s' "$command" >"$work/checkout/command"
  printf '%s' "$save_dir" >"$work/checkout/save_dir"
  if [ -z "$keep" ]; then printf '%s\0' "${delete[@]}"; fi >"$work/$POD/delete"
  cd "$root"
  cp scripts/tpu_pod_worker.sh "$work/$POD/worker.sh"
  cp -R pyproject.toml README.md speechpt configs scripts "$work/checkout"
  COPYFILE_DISABLE=1 tar -czf "$work/$POD/checkout.tgz" --exclude=__pycache__ -C "$work" checkout
)

# Runs a gcloud command, and leaves its output in $work/out and its messages in $work/err.
call() { "$@" </dev/null >"$work/out" 2>"$work/err"; }

complain() {
  tail -n 8 "$work/err" >&2
  say "$1"
}

# Sets $state and $hosts. Fails when gcloud cannot tell, which says nothing about the slice.
look() {
  local label
  if call "${describe[@]}"; then
    IFS=, read -r state hosts label <"$work/out" || return
    if [ "$label" != "$owner" ]; then
      bill=''
      fail "a slice called $name exists, which this script did not create for this checkpoint.save_dir. It is left \
as it is. Choose another --name."
    fi
    bill=running
  elif grep -q 'describe) NOT_FOUND' "$work/err"; then
    state=MISSING bill=none
  else
    return 1
  fi
}

remove() {
  say "Deleting $name."
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    if look && { [ "$state" = MISSING ] || call "${delete[@]}"; }; then
      state=MISSING bill=none
      return
    fi
    complain "Could not delete $name yet."
    pause $POLL_SECONDS
  done
  exit 1
}

finish() {
  say "$2"
  [[ -n $keep || $bill == none ]] || remove
  exit "$1"
}

count_failure() {
  failures=$((failures + 1))
  [ $failures -lt $MAX_FAILURES ] || finish 1 "$1 Giving up after $failures failures; the cause should be above."
  say "$1 Trying again (failure $failures of $MAX_FAILURES)."
}

# What this launch knows of the present slice: whether it has seen it alive, asked for it, copied to it and heard from
# all its workers; the job it follows; and how many polls went unanswered or found it training.
forget_slice() { followed='' created='' uploaded='' reached='' job='' silent=0 trained=0; }

create_slice() {
  local status
  say "Creating $name ($accelerator, spot) in $zone."
  bill=running created=1 # even a command that fails may leave a slice behind
  call "${create[@]}"
  status=$?
  if [ $status = 0 ]; then
    followed=1 waits=0 refusals=0
  elif [ -n "$stopping" ]; then
    pause $POLL_SECONDS # the request may have gone out
  elif grep -qiE 'no more capacity|insufficient.* capacity|stockout|not have enough resources' "$work/err"; then
    waits=$((waits + 1)) refusals=0
    [ $waits -lt $MAX_CAPACITY_TRIES ] || finish 75 "$zone has had no capacity for a day. Try another zone or size."
    say "$zone has no spot capacity for $accelerator now. Waiting, at no cost."
    pause $((waits < 10 ? waits * 60 : 600))
  else
    complain "gcloud could not create $name."
    if [ $status = 2 ] || grep -qE 'INVALID_ARGUMENT|PERMISSION_DENIED' "$work/err"; then
      finish 2 "Correct the options or the project's permissions."
    fi
    refusals=$((refusals + 1))
    [ $refusals -lt $MAX_FAILURES ] || finish 1 "Giving up after $refusals tries. Check the project's spot TPU quota."
    pause $((refusals * 60))
  fi
}

lose_slice() {
  if [ -n "$followed" ]; then
    short=$((trained < SHORT_POLLS ? short + 1 : 0))
    say "$name was preempted."
  fi
  [ "$state" = MISSING ] || remove
  [ -z "$stopping" ] || finish 130 "Stopped. The same command resumes from the last checkpoint."
  [ $short -lt $MAX_SHORT_SLICES ] || finish 75 "$short slices in a row were preempted early. Try another zone or size."
  forget_slice
}

bear_silence() {
  silent=$((silent + 1))
  if [[ $state == READY && -z $reached && $silent -ge $MAX_FAILURES ]]; then
    [ -n "$created" ] || keep=1 # it may be training well
    finish 1 "Cannot reach the workers. Check the firewall, and try: gcloud compute tpus tpu-vm ssh $name --zone=$zone"
  elif [ $silent -ge $PATIENCE_POLLS ]; then
    [ -z "$stopping" ] || finish 130 "Stopped without an answer. The same command resumes from the last checkpoint."
    count_failure "$name has not answered for $silent polls."
    remove
    forget_slice
  fi
}

# Gives every worker an order, prints the new lines of their logs, and fails unless all of them answered. gcloud's
# status cannot say which did. $work/answers gets a line for each: "status HOST JOB running|EXIT_STATUS".
poll() {
  : >"$work/answers" # Ctrl-C can end `sort` before it opens this file, and old answers must not pass for new ones
  if [ -z "$uploaded" ]; then
    # gcloud refuses to copy to several workers if an ssh agent runs that lacks its key.
    call "${upload[@]}" || call env -u SSH_AUTH_SOCK "${upload[@]}" || return
    uploaded=1
  fi
  call "${ssh[@]}" "--command=bash $POD/worker.sh $1"
  grep -av '^status ' "$work/out"
  grep -aE '^status [^ ]+ [0-9]+-(prepare|train) (running|[0-9]+)$' "$work/out" | sort -u -k2,2 >"$work/answers"
  [[ $(grep -c . "$work/answers") == "$hosts" && $hosts != 0 ]]
}

# $ended counts the polls since the job began to end, and $quiet those since it ended everywhere.
begin() { job=$1 order="start $1" ended=0 quiet=0; }

# Moves the run on by one poll. Each attempt is two jobs, so that no worker trains until all of them are prepared.
advance() {
  local id status running='' statuses=' ' newest=0
  while read -r _ _ id status; do
    [ "${id%-*}" -le "$newest" ] || newest=${id%-*}
    if [ "$status" = running ]; then
      running=$id
    else
      [ "$id" = "$job" ] || status=255 # it has not started this job
      statuses="$statuses$status "
    fi
  done <"$work/answers"

  if [[ -n $running && $running != "$job" ]]; then
    say "Attaching to the run on $name. It keeps its code and arguments until it next starts."
    begin "$running"
  elif [ -n "$running" ]; then
    [[ $job == *-prepare ]] || trained=$((trained + 1))
    limit_stragglers "$statuses"
  elif [ -n "$stopping" ]; then
    conclude "$statuses"
  elif [ -z "$job" ]; then
    say "Setting up and installing on $hosts worker(s)."
    begin $((newest + 1))-prepare
  elif [[ ! $statuses =~ [1-9] ]]; then
    [[ $job == *-prepare ]] || finish 0 "The run has finished. Its checkpoints are in $save_dir."
    say "Training."
    begin "${job%-*}-train"
  else
    quiet=$((quiet + 1))
    [ $quiet -le $GRACE_POLLS ] || conclude "$statuses"
  fi
}

# Workers that outlast a failed one wait for it in vain. Those that outlast a clean end may still be saving.
limit_stragglers() {
  local limit=$PATIENCE_POLLS others=${1// 75/}
  if [[ $others =~ [1-9] ]]; then
    limit=$GRACE_POLLS
  elif [[ -z $stopping && ($1 == ' ' || $job == *-prepare) ]]; then
    return
  fi
  ended=$((ended + 1))
  [ $ended -le "$limit" ] || order='kill'
}

# Takes the workers' statuses. One worker's reason to stop often makes the others fail, so it goes first.
conclude() {
  case $job:$1 in
    *' 2 '*) finish 2 "The run ended with an error that running again will not cure; see above." ;;
    *-train:*' 75 '*)
      # A host that reboots reports 255, and its SIGTERM stops the others with 75. Nobody asked for that stop.
      [[ $1 == *' 255 '* && -z $stopping ]] || finish 75 "The run has saved and stopped. The same command resumes it."
      ;;
    *-train:*' 130 '*) finish 130 "The run was interrupted without saving." ;;
    *-train:*' 0 '*) [[ $1 =~ [1-9] ]] || finish 0 "The run has finished. Its checkpoints are in $save_dir." ;;
  esac
  [ -z "$stopping" ] || finish 130 "Stopped without a new checkpoint. The same command resumes from the last one."
  count_failure "The workers' ${job#*-} step ended with statuses${1% }."
  job=''
}

supervise() {
  local previous='' blind=0 polled
  forget_slice
  while :; do
    if ! look; then
      blind=$((blind + 1))
      complain "gcloud cannot describe $name. A run that has started goes on."
      # With a slice to look after, wait for the network or the login to come back.
      [[ $blind -lt 3 || (-n $previous && -z $stopping) ]] || exit 1
      pause $POLL_SECONDS
      continue
    fi
    [ "$state" = "$previous" ] || silent=0
    previous=$state blind=0
    case $state in
      MISSING | PREEMPTED | TERMINATED)
        lose_slice
        create_slice
        continue
        ;;
      READY)
        followed=1
        if [ -z "$job" ]; then
          [[ -z $stopping || -z $created ]] || finish 130 "Stopped."
          order=report
        elif [[ -n $stopping && $order != kill ]]; then
          order=stop
        fi
        if poll "$order"; then
          reached=1 silent=0 polled=$job
          advance
          [ "$job" = "$polled" ] || continue
        else
          complain "Not every worker answered. A run that has started goes on."
          bear_silence
        fi
        ;;
      *)
        say "$name is $state."
        bear_silence
        ;;
    esac
    pause $POLL_SECONDS
  done
}

on_interrupt() {
  [ -z "$stopping" ] || exit 130
  stopping=1
  say "Stopping the run, which saves first. Another Ctrl-C leaves at once, without deleting the slice."
}

on_exit() {
  case $bill in
    none) say "No slice is left, so nothing costs money." ;;
    running) say "$name MAY STILL COST MONEY. The same command attaches to it, and this one deletes it:
  $(show "${delete[@]}")" ;;
  esac
  rm -rf "$work"
}

main() {
  read_options "$@"
  if [ -z "$dry_run" ]; then
    command -v gcloud >/dev/null || fail "gcloud is not on the PATH. Install the Google Cloud CLI and run: gcloud init"
    # Fixed now, or a later `gcloud config set project` would look like a preemption.
    [ -n "$project" ] || project=$(gcloud config get-value project 2>/dev/null)
    [ -n "$project" ] || fail "gcloud has no current project. Give --project."
  fi

  bill='' stopping='' failures=0 waits=0 refusals=0 short=0
  work=$(mktemp -d "${TMPDIR:-/tmp}/speechpt.XXXXXX") || exit
  trap on_exit EXIT
  owner=$(printf '%s' "${save_dir%/}" | cksum)
  owner=run-${owner%% *}

  local tpu=(gcloud compute tpus tpu-vm) where=("--zone=$zone" ${project:+"--project=$project"} --quiet)
  describe=("${tpu[@]}" describe "$name" "${where[@]}"
    '--format=csv[no-heading](state,networkEndpoints.len(),labels.speechpt)')
  create=("${tpu[@]}" create "$name" "${where[@]}" --spot "--accelerator-type=$accelerator" "--version=$runtime"
    "--labels=speechpt=$owner$labels" ${create_flags[@]+"${create_flags[@]}"})
  upload=("${tpu[@]}" scp "$work/$POD" "$name:" "${where[@]}" --worker=all --recurse
    --scp-flag=-oConnectTimeout=10 --scp-flag=-oServerAliveInterval=15)
  ssh=("${tpu[@]}" ssh "$name" "${where[@]}" --worker=all
    --ssh-flag=-oConnectTimeout=10 --ssh-flag=-oServerAliveInterval=15)
  delete=("${tpu[@]}" delete "$name" "${where[@]}")

  if [ -n "$dry_run" ]; then
    show "${describe[@]}"
    show "${create[@]}"
    show "${upload[@]}"
    for order in report 'start 1-prepare' 'start 1-train'; do
      show "${ssh[@]}" "--command=bash $POD/worker.sh $order"
    done
    echo "# Every worker now runs: $(show python -m "speechpt.$command" --tpu "${arguments[@]}")"
    echo "# The last command is repeated to follow the run. A preempted slice is deleted, and all this starts again."
    [ -n "$keep" ] || show "${delete[@]}"
    exit 0
  fi

  pack
  # shellcheck disable=SC2181 # bash ignores the -e in `pack` if it is called as a condition
  [ $? = 0 ] || fail "cannot pack $root for the workers; see above."
  trap on_interrupt INT TERM
  trap 'exit 129' HUP
  trap '' PIPE
  supervise
}

main "$@"
