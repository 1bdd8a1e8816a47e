"""The command line. Each verb imports what it needs when it runs, so that --help is quick."""

import os

import typer

from ownmark.platform.cli import garbage, interrupts, streams
from ownmark.platform.cli.audit import audit
from ownmark.platform.cli.demo import demo
from ownmark.platform.cli.doctor import doctor
from ownmark.platform.cli.listing import list_copies
from ownmark.platform.cli.mark import mark
from ownmark.platform.cli.registry import gate, serve, worker
from ownmark.platform.cli.stress import stress
from ownmark.platform.cli.train import train
from ownmark.platform.cli.tune import tune
from ownmark.platform.cli.verify import verify

app = typer.Typer(
    help="Is this model, image or document ours, and whose copy leaked?",
    epilog="Exit status: 0 done or match, 1 no match, 2 error, 3 inconclusive. "
    "OWNMARK_HOME names the vault, and MLFLOW_TRACKING_URI names MLflow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, keys among them
)
for verb in (demo, train, mark, verify, audit, stress, tune, gate, serve, worker, doctor):
    app.command()(verb)
app.command("list")(list_copies)


def main() -> None:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    for name, value in {
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_VERBOSITY": "error",
        "TF_ENABLE_ONEDNN_OPTS": "1",  # TensorFlow leaves it off on older processors, and is slower
        "TORCH_LOGS": "-onnx",
    }.items():
        os.environ.setdefault(name, value)
    streams.survive_closed_pipes()
    interrupts.end_soon_after_ctrl_c()
    with garbage.put_off():
        app(prog_name="ownmark")
