"""What the benchmarks share: the data, the command line, a clock and a way to report."""

import json
import os
import platform
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

from ownmark import Vault

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("OWNMARK_DATA", ROOT.parent / "shared" / "data"))
WORK = ROOT / "build" / "benchmarks"
XRAYS = DATA / "cxr"
KEYS = 5
LOG_ONE_RUN = """
import sys
from mlflow import MlflowClient
client = MlflowClient(sys.argv[1])
run = client.create_run(client.get_experiment_by_name("ownmark").experiment_id).info.run_id
client.log_metric(run, "hits", 1)
client.set_terminated(run)
"""

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_LOGGING_LEVEL="ERROR")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as the command line does
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ.pop("MLFLOW_TRACKING_URI", None)


def describe_machine():
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")


def report(title, **figures):
    shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in figures.items())
    print(f"{title}: {', '.join(shown)}", flush=True)


def report_means(qualities):
    report("mean", **{name: mean(each[name] for each in qualities) for name in qualities[0]})


def fresh_vault(name):
    """An empty vault, so that marking draws a new key. Its store is built before any clock runs."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    vault = Vault.open(WORK / name)
    assert vault.tracking_uri
    return vault


def ownmark(home, *arguments):
    """Each JSON line of a command, with the seconds from the command's start to that line."""
    command = ["ownmark", *map(str, arguments), "--json"]
    start = time.perf_counter()
    environment = os.environ | {"OWNMARK_HOME": str(home)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        lines = [json.loads(x) | {"seconds": time.perf_counter() - start} for x in process.stdout]
    if process.returncode == 2:
        raise SystemExit(f"{' '.join(command)} failed")
    return lines


def race(commands, rounds, environment=None):
    """The median seconds of each command. They take turns, so that drift hits all alike."""
    seconds = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            with clock() as elapsed:
                subprocess.run(command, check=True, capture_output=True, env=environment)
            seconds[name].append(elapsed())
    return {name: median(times[1:]) for name, times in seconds.items()}


@contextmanager
def clock():
    start = time.perf_counter()
    yield lambda: end - start
    end = time.perf_counter()


def named(finding):
    return [match.recipient for match in finding.matches]
