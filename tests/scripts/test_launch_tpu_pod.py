"""The launcher against a stand-in gcloud, whose workers are folders that really run the commands sent to them."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SLICE = ["--name", "pod", "--zone", "us-east5-b", "--accelerator-type", "v6e-8"]
SAVE_DIR = "checkpoint.save_dir=gs://bucket/run"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers' script needs Linux")

# `next QUEUE` takes the first line of a file that the test wrote. A last line that ends in "..." is never used up.
PRELUDE = r"""#!/bin/bash
next() {
  local lines
  [ -s "$CLOUD/$1" ] || return 0
  mapfile -t lines <"$CLOUD/$1"
  [[ ${lines[0]} == *... ]] || printf '%s\n' "${lines[@]:1}" >"$CLOUD/$1"
  event=${lines[0]%...}
}
event=
"""

GCLOUD = r"""
error() { echo "ERROR: (gcloud.compute.tpus.tpu-vm.$verb) $1" >&2; exit "${2:-1}"; }
if [ "$*" = "config get-value project" ]; then echo config >>"$CLOUD/calls"; echo speech; exit; fi
[ "$1 $2 $3" = "compute tpus tpu-vm" ] || error "Invalid choice" 2
verb=$4
shift 4
echo "$verb" >>"$CLOUD/calls"
case $verb in
  create) known="accelerator-type= version= spot labels= network= subnetwork= data-disk= service-account= scopes=" ;;
  ssh) known="worker= command= ssh-flag=" ;;
  scp) known="worker= recurse scp-flag=" ;;
  describe | delete) known= ;;
  *) error "Invalid choice" 2 ;;
esac
declare -A flag
words=()
for word; do
  key=${word#--}
  [[ $key != *=* ]] || key=${key%%=*}=
  if [[ $word != -* ]]; then words+=("$word")
  elif [[ " $known zone= project= quiet format= " == *" $key "* ]]; then flag[${key%=}]=${word#*=}
  else error "unrecognized arguments: $word" 2; fi
done
[[ ${flag[zone]} == us-east5-b && ${flag[project]} == speech && ${words[-1]%:} == pod ]] || error "another slice" 2

next "$verb"
case $event in
  offline) error "UNAVAILABLE: The service is currently unavailable." ;;
  full) error '{"code": 8, "message": "There is no more capacity in the zone \"us-east5-b\""}' ;;
  quota) error "RESOURCE_EXHAUSTED: Quota limit has been exceeded." ;;
esac
if [ "$verb" = create ]; then
  [ ! -e "$CLOUD/state" ] || error ALREADY_EXISTS
  [[ -n ${flag[version]} && -n ${flag[spot]} ]] || error "needs --version and --spot" 2
  mkdir -p "$CLOUD"/workers/{0,1}
  label=${flag[labels]#speechpt=}
  echo "${label%%,*}" >"$CLOUD/label"
  echo READY >"$CLOUD/state"
  [ "$event" != unconfirmed ] || error "Connection reset by peer"
  exit
fi
if [[ $verb == describe && -e $CLOUD/fate && $(cat "$CLOUD"/workers/*/speechpt-pod/exit-* | wc -l) == 2 ]]; then
  # The state lags behind the workers' end.
  next fate
  case $event in
    MISSING) rm -rf "$CLOUD"/{state,workers,fate} ;;
    PREEMPTED | TERMINATED) echo "$event" >"$CLOUD/state"; rm "$CLOUD/fate" ;;
  esac
fi
[ -e "$CLOUD/state" ] || error "NOT_FOUND: Resource 'projects/speech/locations/us-east5-b/nodes/pod' was not found"
read -r state <"$CLOUD/state"
case $verb in
  describe)
    [ "${flag[format]}" = 'csv[no-heading](state,networkEndpoints.len(),labels.speechpt)' ] || error "unknown format" 2
    [ "$event" != preempted ] || { state=PREEMPTED; echo $state >"$CLOUD/state"; }
    read -r label <"$CLOUD/label"
    echo "$state,2,$label" ;;
  delete) [ -n "${flag[quiet]}" ] || error "would prompt"; rm -rf "$CLOUD"/{state,workers} ;;
  *)
    [[ $state == READY && ${flag[worker]} == all ]] || error "This TPU is in state $state."
    [[ $verb == ssh || -z $SSH_AUTH_SOCK ]] || error "SSH Key is not present in the SSH agent."
    for worker in 0 1; do
      home=$CLOUD/workers/$worker
      run() { env -i -C "$home" HOME="$home" PATH="$PATH" CLOUD="$CLOUD" WORKER=$worker sh -c "${flag[command]}"; }
      case $verb:$event:$worker in
        scp:*) cp ${flag[recurse]:+-R} "${words[0]}" "$home" ;;
        ssh:dropped:1) status=255 ;;
        ssh:repeated:*) run && run ;;
        *) run || status=$? ;;
      esac
    done
    exit "${status:-0}" ;;
esac
"""

PYTHON = r"""
case "$1 $2" in
  "-m venv") mkdir -p "$3/bin" && ln -s "$0" "$3/bin/python" ;;
  "-m pip") [ "$3" != install ] || { echo "${*: -1}" >>"$CLOUD/installs"; next "pip$WORKER"; exit "${event:-0}"; } ;;
  "-c import ensurepip") [ -e ~/python3-venv ] ;;
  "-m speechpt.pretrain" | "-m speechpt.finetune")
    echo "$2" >"$CLOUD/command$WORKER"
    trap 'echo saved; exit 75' TERM
    printf '%s\0' "${@:3}" >"$CLOUD/arguments$WORKER"
    [ ! -f "${4#--config=}" ] || cp "${4#--config=}" "$CLOUD/config$WORKER"
    next "pretrain$WORKER"
    [ "$WORKER" = 0 ] || echo "update 100"
    echo >>"$CLOUD/starts$WORKER"
    case $event in
      hang) touch "$CLOUD/hanging$WORKER"; while [[ -d ~ && ! -e $CLOUD/release ]]; do /bin/sleep 0.05; done ;;
      reboot) kill -KILL $PPID ;; # the worker script that would have recorded the status
      *-*) [ "$WORKER" = 1 ] || printf '%s\n' READY "${event#*-}" >"$CLOUD/fate"; exit "${event%-*}" ;;
      *) exit "${event:-0}" ;;
    esac ;;
esac
"""

# A poll's wait lasts until the workers have come to rest, so that the tests do not depend on the machine's speed.
SLEEP = r"""
if [ -n "$WORKER" ]; then
  [ -e "$CLOUD/abandoned" ] && exec /bin/sleep 0.05
  exit 1
fi
for worker in 0 1; do
  pod=$CLOUD/workers/$worker/speechpt-pod
  [ -e "$pod/job" ] || continue
  until flock --wait 0.02 "$pod/lock" true; do
    [ -d "$pod" ] || break
    [[ $(<"$pod/job") == *-train && -e $CLOUD/hanging$worker && ! -e $CLOUD/release ]] && break
  done
done
if [ -e "$CLOUD/hold" ]; then
  mv "$CLOUD/hold" "$CLOUD/held"
  while [[ -d $CLOUD && ! -e $CLOUD/release ]]; do /bin/sleep 0.05; done
fi
"""

# Ctrl-C can end a command before it has opened its output. This does so once, to the one that lists the answers.
EARLY_CTRL_C = r"""
[[ $0 == *launch_tpu_pod.sh ]] || return 0
interrupt_sort() {
  [[ $1 == sort* && $job == *-train && -z $stopping ]] || return 0
  until [[ -e $CLOUD/hanging0 && -e $CLOUD/hanging1 ]]; do /bin/sleep 0.02; done
  kill -INT $$
  shopt -s extdebug # makes bash skip the command when this trap fails
  return 1
}
set -o functrace
trap 'interrupt_sort "$BASH_COMMAND"' DEBUG
"""

STAND_INS = {
    "gcloud": GCLOUD,
    "python3": PYTHON,
    "sleep": SLEEP,
    "hostname": 'echo "t1v-n-0-w-$WORKER"',
    "sudo": '[[ $* != *"install python3-venv" ]] || touch ~/python3-venv',
    "findmnt": "if [ -e ~/mounted ]; then echo 'nfs /mnt'; else echo 'ext4 /'; fi",
}


class Cloud:
    def __init__(self, folder):
        self.folder = folder / "cloud"
        self.checkout = folder / "my checkout"
        self.launchers = []
        for name in ("speechpt/__init__.py", "configs/base.yaml", "README.md", "pyproject.toml", "runs/a", ".git/a"):
            (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
            (self.checkout / name).touch()
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        programs = self.folder / "bin"
        programs.mkdir(parents=True)
        for name, text in STAND_INS.items():
            (programs / name).write_text(PRELUDE + text)
            (programs / name).chmod(0o755)
        self.env = {"PATH": f"{programs}:/usr/bin:/bin", "CLOUD": str(self.folder), "HOME": str(folder)}
        self.env["TMPDIR"] = str(folder)

    def plan(self, **queues):
        """What each call of a gcloud command does, and how each run of `pretrain` or `pip` on a worker ends."""
        if "pretrain" in queues:
            queues["pretrain0"] = queues["pretrain1"] = queues.pop("pretrain")
        for name, events in queues.items():
            (self.folder / name).write_text("".join(f"{event}\n" for event in events.split()))

    def start(self, *options, arguments=(SAVE_DIR,)):
        command = [self.checkout / "scripts/launch_tpu_pod.sh", *SLICE, *options, "--", *arguments]
        self.launchers.append(
            subprocess.Popen(
                command,
                cwd=self.folder.parent,
                env=self.env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
                preexec_fn=lambda: [signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)],
            )
        )
        return self.launchers[-1]

    def wait(self, launcher):
        self.output = launcher.communicate(timeout=60)[0]
        print(self.output)
        return launcher.returncode

    def launch(self, *options, **keywords):
        return self.wait(self.start(*options, **keywords))

    def start_training(self, *options):
        self.plan(pretrain="hang")
        launcher = self.start(*options)
        until(lambda: self.starts == [1, 1])
        # A signal should find the launcher where a real one spends its time: in the wait between two polls.
        (self.folder / "hold").touch()
        until((self.folder / "held").exists)
        return launcher

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def count(self, verb):
        return self.lines("calls").count(verb)

    @property
    def starts(self):
        return [len(self.lines(f"starts{worker}")) for worker in (0, 1)]

    @property
    def exists(self):
        return (self.folder / "state").exists()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    (cloud.folder / "release").touch()
    (cloud.folder / "abandoned").unlink(missing_ok=True)
    for launcher in cloud.launchers:
        if launcher.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(launcher.pid, signal.SIGKILL)
            launcher.communicate()


def test_dry_run_prints_commands_that_gcloud_accepts_and_calls_nothing(cloud):
    flags = ["--create-flag=--labels=team=asr", "--create-flag", "--network=it's $mine"]
    assert cloud.launch("--dry-run", "--project=speech", *flags) == 0
    assert cloud.lines("calls") == []
    commands = [shlex.split(line) for line in cloud.output.splitlines() if not line.startswith("#")]
    assert [command[4] for command in commands] == ["describe", "create", "scp", "ssh", "ssh", "ssh", "delete"]
    assert {"--spot", "--version=v2-alpha-tpuv6e", "--network=it's $mine"} < set(commands[1])
    assert any(word.startswith("--labels=speechpt=") and word.endswith(",team=asr") for word in commands[1])
    for command in (commands[1], commands[0], commands[-1]):
        subprocess.run(command, env=cloud.env, check=True)


@pytest.mark.parametrize(
    ("option", "runtime"),
    [
        ("--accelerator-type=v4-32", "tpu-ubuntu2204-base"),
        ("--accelerator-type=v5litepod-16", "v2-alpha-tpuv5-lite"),
        ("--accelerator-type=v5p-16", "v2-alpha-tpuv5"),
        ("--create-flag=--version=mine", "mine"),
    ],
)
def test_runtime_version(cloud, option, runtime):
    assert cloud.launch("--dry-run", option) == 0
    assert [word for word in cloud.output.split() if word.startswith("--version")] == [f"--version={runtime}"]


def test_help(cloud):
    assert cloud.launch("--help") == 0
    assert cloud.output.startswith("Usage:") and cloud.output.endswith("if it is alive.\n")


@pytest.mark.parametrize(
    ("options", "arguments", "advice"),
    [
        ([], [], "checkpoint.save_dir=gs://"),
        ([], [SAVE_DIR, "checkpoint.save_dir=runs/a"], "must outlive the slice"),
        ([], [SAVE_DIR, "--config", "absent.yaml"], "there is no config 'absent.yaml'"),
        ([], [SAVE_DIR, "--config"], "there is no config ''"),
        (["--name", "$(id)"], [SAVE_DIR], "lowercase letters"),
        (["--zone"], [SAVE_DIR], "--zone needs a value"),
        (["--accelerator-type=v5e-16"], [SAVE_DIR], "v5litepod-N"),
        (["--setup=absent.sh"], [SAVE_DIR], "cannot read absent.sh"),
        (["--create-flag=network"], [SAVE_DIR], "one word"),
        (["--create-flag=--zone=europe-west4-a"], [SAVE_DIR], "to this script itself"),
        (["task.data=/data"], [SAVE_DIR], "after --"),
    ],
)
def test_bad_usage_creates_nothing(cloud, options, arguments, advice):
    assert cloud.launch(*options, arguments=arguments) == 2
    assert advice in cloud.output
    assert cloud.lines("calls") == []


def test_finetune_runs_with_its_own_shipped_configs(cloud):
    (cloud.checkout / "configs/finetune").mkdir(exist_ok=True)
    (cloud.checkout / "configs/finetune/auto.yaml").touch()
    assert cloud.launch("--finetune", arguments=[SAVE_DIR]) == 0
    assert cloud.lines("command0") == cloud.lines("command1") == ["speechpt.finetune"]
    assert "--config=auto" in (cloud.folder / "arguments0").read_text()


def test_a_local_installation_checks_the_config_first(cloud):
    (cloud.checkout / ".venv/bin").mkdir(parents=True)
    (cloud.checkout / ".venv/bin/python").symlink_to(cloud.folder / "bin/python3")
    (cloud.folder / "pretrain").write_text("2\n")
    assert cloud.launch() == 2
    assert "--print-config" in (cloud.folder / "arguments").read_text()
    assert cloud.lines("calls") == []


def test_a_finished_run_gets_its_arguments_unchanged_and_deletes_the_slice(cloud, tmp_path):
    awkward = [
        f"task.data=/a b/$(touch {tmp_path}/run)/`touch {tmp_path}/run`",
        "criterion.loss_weights=[0.1, 10]",
        "a='b' \"c\" \\ ; * ~ $HOME é\nd",
        "",
        "checkpoint.save_dir=gs://bucket/it's a run",
    ]
    (tmp_path / "my $config.yaml").write_text("model: {}\n")
    cloud.env["SSH_AUTH_SOCK"] = str(tmp_path / "agent")
    assert cloud.launch(arguments=["--config-dir", ".", "--config-name=my $config", *awkward]) == 0
    for worker in (0, 1):
        tpu, _config, *received = (cloud.folder / f"arguments{worker}").read_text().split("\0")[:-1]
        assert (tpu, received) == ("--tpu", awkward)
        assert cloud.lines(f"config{worker}") == ["model: {}"]
    assert not (tmp_path / "run").exists()
    assert [line.rpartition("/")[2] for line in cloud.lines("installs")] == ["checkout[tpu,gcs]"] * 2
    assert cloud.output.count("[worker 1] update 100") == 1
    assert (cloud.count("create"), cloud.starts, cloud.exists) == (1, [1, 1], False)
    assert "nothing costs money" in cloud.output
    assert not list(tmp_path.glob("speechpt.*"))


def test_a_kept_slice_is_used_again_without_a_second_setup(cloud, tmp_path):
    (tmp_path / "set up.sh").write_text('touch mounted; echo >>"$CLOUD/setups"')
    options, arguments = ["--setup", "set up.sh"], ["checkpoint.save_dir=/mnt/run"]
    assert cloud.launch("--keep", *options, arguments=arguments) == 0
    assert cloud.exists and "MAY STILL COST MONEY" in cloud.output and "tpu-vm delete pod" in cloud.output
    shipped = {path.name for path in (cloud.folder / "workers/1/speechpt-pod/checkout").iterdir()}
    assert {"speechpt", "configs", "pyproject.toml"} < shipped and not {"runs", ".git"} & shipped
    assert cloud.launch(*options, arguments=arguments) == 0
    assert (cloud.count("create"), len(cloud.lines("setups")), cloud.starts, cloud.exists) == (1, 2, [2, 2], False)


def test_a_save_dir_on_the_boot_disk_is_refused(cloud):
    assert cloud.launch(arguments=["checkpoint.save_dir=/mnt/run"]) == 2
    assert "would vanish with the slice" in cloud.output
    assert (cloud.starts, cloud.exists) == ([0, 0], False)


def test_each_preemption_brings_a_new_slice_that_resumes(cloud, tmp_path):
    (tmp_path / "setup.sh").write_text('echo >>"$CLOUD/setups"')
    cloud.plan(pretrain="75-PREEMPTED 70-MISSING 2-TERMINATED 0", create="ok full full")
    assert cloud.launch("--setup=setup.sh") == 0
    assert cloud.output.count("was preempted") == 3 and "failure" not in cloud.output
    assert (cloud.count("create"), len(cloud.lines("setups")), cloud.starts, cloud.exists) == (6, 8, [4, 4], False)


@pytest.mark.parametrize(
    ("plan", "options", "status", "creates"),
    [
        ({"create": "full..."}, [], 75, 150),
        ({"create": "quota..."}, [], 1, 5),
        ({}, ["--create-flag=--no-such-flag"], 2, 1),
        ({"describe": "preempted..."}, [], 75, 10),
        ({"describe": "offline..."}, [], 1, 0),
        ({"scp": "offline..."}, [], 1, 1),
        ({"create": "unconfirmed", "scp": "offline..."}, [], 1, 1),
    ],
)
def test_a_slice_that_cannot_be_had_is_given_up(cloud, plan, options, status, creates):
    cloud.plan(**plan)
    assert cloud.launch(*options) == status
    assert (cloud.count("create"), cloud.exists) == (creates, False)


@pytest.mark.parametrize(("first", "second", "status"), [("70", "2", 2), ("hang", "2", 2), ("75", "75", 75)])
def test_bad_input_and_the_time_limit_are_final(cloud, first, second, status):
    cloud.plan(pretrain0=first, pretrain1=second)
    assert cloud.launch() == status
    assert (cloud.count("create"), cloud.starts, cloud.exists) == (1, [1, 1], False)


@pytest.mark.parametrize(("first", "second"), [("reboot 0", "75 0"), ("75 0", "reboot 0")])
def test_a_stop_that_a_rebooting_host_caused_is_resumed(cloud, first, second):
    cloud.plan(pretrain0=first, pretrain1=second)
    assert cloud.launch() == 0
    assert (cloud.count("create"), cloud.starts, cloud.exists) == (1, [2, 2], False)


def test_failures_are_retried_on_the_same_slice_a_few_times(cloud):
    cloud.plan(pip1="1", pretrain0="70...", pretrain1="1...")
    assert cloud.launch() == 1
    assert "Giving up after 5 failures" in cloud.output
    assert (cloud.count("create"), cloud.starts, cloud.exists) == (1, [4, 4], False)


def test_dropped_connections_and_api_errors_neither_restart_nor_double_the_run(cloud):
    cloud.plan(
        ssh="ok dropped repeated ok dropped offline repeated dropped",
        describe="ok ok ok ok ok ok offline offline offline offline",
        delete="offline",
    )
    assert cloud.launch() == 0
    assert "preempted" not in cloud.output
    assert (cloud.count("create"), cloud.starts, cloud.exists) == (1, [1, 1], False)


def test_a_slice_that_stays_silent_is_replaced(cloud):
    cloud.plan(ssh="ok " + "offline " * 30)
    assert cloud.launch() == 0
    assert (cloud.count("create"), cloud.starts, cloud.exists) == (2, [1, 1], False)


def test_a_failed_deletion_is_reported(cloud):
    cloud.plan(delete="offline...")
    assert cloud.launch() == 1
    assert "MAY STILL COST MONEY" in cloud.output


@pytest.mark.parametrize(("state", "label"), [("READY", ""), ("PREEMPTED", "run-1")])
def test_a_slice_of_someone_else_is_left_alone(cloud, state, label):
    cloud.plan(state=state, label=label)
    assert cloud.launch() == 2
    assert cloud.lines("calls") == ["config", "describe"]


def test_ctrl_c_saves_and_then_deletes(cloud):
    launcher = cloud.start_training()
    os.killpg(launcher.pid, signal.SIGINT)
    assert cloud.wait(launcher) == 75
    assert "[worker 0] saved" in cloud.output and "nothing costs money" in cloud.output
    assert not cloud.exists


def test_ctrl_c_in_the_middle_of_a_poll_saves_too(cloud):
    (cloud.folder / "early_ctrl_c.sh").write_text(EARLY_CTRL_C)
    cloud.env["BASH_ENV"] = str(cloud.folder / "early_ctrl_c.sh")
    cloud.plan(pretrain="hang")
    assert cloud.launch() == 75
    assert "[worker 0] saved" in cloud.output and "[worker 1] saved" in cloud.output


def test_a_run_outlives_its_terminal_and_a_second_launch_attaches(cloud):
    launcher = cloud.start_training()
    os.killpg(launcher.pid, signal.SIGHUP)
    assert cloud.wait(launcher) == 129
    assert "MAY STILL COST MONEY" in cloud.output

    cloud.plan(scp="offline...")
    assert cloud.launch() == 1
    assert cloud.exists

    cloud.plan(scp="")
    polls = cloud.count("ssh")
    launcher = cloud.start()
    until(lambda: cloud.count("ssh") > polls + 1)
    (cloud.folder / "release").touch()
    assert cloud.wait(launcher) == 0
    assert "Attaching" in cloud.output
    assert (cloud.count("create"), cloud.starts, cloud.exists) == (1, [1, 1], False)


def test_the_workers_delete_an_idle_slice_whose_launcher_is_gone(cloud):
    launcher = cloud.start_training()
    os.killpg(launcher.pid, signal.SIGKILL)
    cloud.wait(launcher)
    (cloud.folder / "abandoned").touch()
    (cloud.folder / "release").touch()
    until(lambda: not cloud.exists)
