"""Upload to tags, the gate's cost on ordinary calls, and 200 uploads with a dying worker."""

import os
import random
import subprocess
import time
from collections import Counter
from statistics import median

import mlflow
from harness import clock, describe_machine, report
from serve_harness import programs, stocked, uploads

os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
describe_machine()
vault, files = stocked("registry")
os.environ["OWNMARK_HOME"] = str(vault.path)

with programs.serving(vault.path) as served:
    client = mlflow.MlflowClient(served.url, served.url)
    client.create_experiment("uploads")
    seconds = []
    for number in range(11):
        time.sleep(3)
        with clock() as elapsed:
            version = uploads.upload(
                client, "timed", files / ("clinic.onnx", "rival.onnx")[number % 2]
            )
            programs.until(lambda: "ownmark.verdict" in uploads.tags(client, version))  # noqa: B023
        seconds.append(elapsed())
    report("upload to tags", first=seconds[0], median=median(seconds[1:]), most=max(seconds[1:]))
    with clock() as elapsed:
        client.set_registered_model_alias("timed", "champion", 2)
    report("a promotion", seconds=elapsed())

# The stores themselves, so that no HTTP time dilutes the gate's.
uri = vault.tracking_uri
clients = {"plain": mlflow.MlflowClient(uri, uri), "gated": mlflow.MlflowClient(uri, f"gate+{uri}")}
clients["plain"].create_registered_model("spare")
CALLS = {
    "get a version": lambda c: c.get_model_version("timed", 1),
    "search versions": lambda c: c.search_model_versions("name = 'timed'"),
    "set a tag": lambda c: c.set_model_version_tag("timed", 1, "note", time.time()),
    "set an unguarded alias": lambda c: c.set_registered_model_alias(
        "timed", "draft", random.randint(1, 9)
    ),
    "create a version": lambda c: c.create_model_version("spare", version.source),
}
for title, call in CALLS.items():
    times = {name: [] for name in clients}
    for _ in range(300):
        for name in random.sample(list(clients), 2):
            with clock() as elapsed:
                call(clients[name])
            times[name].append(elapsed())
    plain, gated = (median(each) for each in times.values())
    report(title, plain_ms=1e3 * plain, gated_ms=1e3 * gated, percent=100 * (gated / plain - 1))
client = clients["plain"]
client.delete_registered_model("spare")


def start():
    return subprocess.Popen(["ownmark", "worker"], stderr=subprocess.DEVNULL)


def checked():
    return sum(
        "ownmark.attestation" in v.tags for v in client.search_model_versions("name = 'many'")
    )


# This client wakes nobody, as if every webhook were dropped.
experiment = client.create_experiment("local", str(files / "artifacts"))
client.create_registered_model("many")
worker = start()
for number in range(200):
    run = client.create_run(experiment).info
    folder = files / "artifacts" / run.run_id / "artifacts"
    folder.mkdir(parents=True, exist_ok=True)
    uploads.package(folder, files / ("clinic.onnx", "rival.onnx")[number % 2])
    client.create_model_version("many", run.artifact_uri, run.run_id)
with clock() as elapsed:
    for kill in range(5):
        programs.until(lambda: checked() > 30 * (kill + 1), 600)  # noqa: B023
        time.sleep(random.random())
        worker.kill()
        worker = start()
    programs.until(lambda: checked() == 200, 600)
worker.kill()
runs = client.search_runs([client.get_experiment_by_name("ownmark").experiment_id])
logged = Counter(run.info.run_name for run in runs if "models:/many/" in run.info.run_name)
verdicts = Counter(v.tags["ownmark.verdict"] for v in client.search_model_versions("name = 'many'"))
report(
    "200 uploads",
    seconds=elapsed(),
    logged=len(logged),
    most_runs_of_one=max(logged.values()),
    **verdicts,
)
