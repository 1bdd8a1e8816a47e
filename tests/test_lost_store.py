"""A job that loses MLflow says so soon, and keeps its results so far."""

import csv
import shutil
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pictures
import programs
import pytest
from recovering import failures

from ownmark import Vault
from ownmark.errors import StoreError
from ownmark.registry.connection import connect
from ownmark.registry.records import Issue

FILES = 200


def rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_batches_stop_and_keep_their_results_when_the_server_dies(tmp_path):
    database = f"sqlite:///{tmp_path}/server.db"
    store = ["--backend-store-uri", database, "--artifacts-destination", tmp_path / "artifacts"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    source = pictures.save(tmp_path / "photo.png", pictures.photo(3))
    with ExitStack() as jobs:
        with programs.server("mlflow", "server", *store, cwd=tmp_path, **quiet) as uri:
            vault = Vault.open(tmp_path / "vault", tracking_uri=uri)
            (leak,) = vault.mark(source, "acme", out=tmp_path / "acme.png")

            # While it answers, a file that is missing is called so.
            file = next((tmp_path / "artifacts").rglob("entry.sig"))
            aside = file.rename(tmp_path / "aside")
            assert "entry.sig is missing" in failures(vault)["ledger"]
            aside.rename(file)
            ledger = vault._home.ledger()

            for folder, original in (("in", source), ("found", leak.output)):
                (tmp_path / folder).mkdir()
                for number in range(FILES):
                    shutil.copy(original, tmp_path / folder / f"{number:03}.png")

            def start(verb, *arguments):
                command = ["ownmark", verb, *arguments, "--jobs", "1", "--json"]
                process = subprocess.Popen(
                    [*command, "--csv", f"{verb}.csv"],
                    cwd=tmp_path,
                    env=programs.environment(OWNMARK_HOME=vault.path, MLFLOW_TRACKING_URI=uri),
                    stdout=jobs.enter_context((tmp_path / f"{verb}.out").open("w")),
                    stderr=jobs.enter_context((tmp_path / f"{verb}.err").open("w")),
                )
                jobs.callback(process.kill)
                return process

            running = {"mark": start("mark", "in", "--to", "x"), "verify": start("verify", "found")}
            programs.until(lambda: all((tmp_path / f"{v}.out").read_text() for v in running), 300)
        # MLflow's client alone would try for four minutes.
        assert [process.wait(150) for process in running.values()] == [2, 2]

    for verb in running:
        said = (tmp_path / f"{verb}.err").read_text()
        assert said.count("cannot be reached") == 1 and "missing" not in said, said
    with pytest.raises(StoreError, match="cannot be reached"):
        ledger.find(Issue)

    *found, _ = rows(tmp_path / "verify.csv")
    assert 0 < len(found) < FILES and {row["recipient"] for row in found} == {"acme"}
    *made, _ = rows(tmp_path / "mark.csv")
    assert 0 < len(made) < FILES and all((tmp_path / row["output"]).exists() for row in made)
    # Every copy that appeared is in the ledger, which is whole.
    direct = Vault.open(vault.path, tracking_uri=database)
    issued = {each.output.rpartition("/")[2] for each in direct.list(to="x")}
    assert {each.name for each in (tmp_path / "marked/x").iterdir()} <= issued
    assert failures(direct) == {}


def test_a_lost_postgresql_is_named_at_once(tmp_path):
    with programs.postgresql() as uri:
        vault = Vault.open(tmp_path / "vault", tracking_uri=uri)
        vault._home.ledger(create=True)
    for each in (vault, Vault.open(vault.path, tracking_uri=uri)):
        with pytest.raises(StoreError, match="cannot be reached"):
            each.list()


@contextmanager
def moody_server():
    """Yields its address and its state, whose `status` answers each path. None never answers."""
    state, closing = {"status": lambda _: 200}, threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (status := state["status"](self.path)) is None:
                closing.wait()
                return
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}", state, closing
        finally:
            closing.set()
            running.shutdown()


@pytest.mark.parametrize(
    "status",
    [lambda _: None, lambda _: 502, lambda path: 200 if path == "/health" else 503],
    ids=["frozen", "behind a proxy", "without its database"],
)
def test_a_call_is_given_up_on_a_server_that_no_longer_works(status, monkeypatch):
    with moody_server() as (uri, state, closing):
        connection = connect(uri)
        monkeypatch.setattr("ownmark.registry.connection._PROBE_TIMEOUT", 1)
        monkeypatch.setattr("ownmark.registry.connection._PATIENCE", 0)
        state["status"] = status
        with pytest.raises(StoreError, match="cannot be reached"):
            connection.call(closing.wait)

        def works_again():
            with suppress(StoreError):
                return connection.call(lambda: True)

        state["status"] = lambda _: 200
        assert programs.until(works_again)


def test_a_call_outlasts_a_short_outage_and_keeps_its_own_error():
    with moody_server() as (uri, state, _):
        connection, back = connect(uri), threading.Event()
        answers = iter([503, 503])
        state["status"] = lambda _: next(answers, None) or back.set() or 200
        assert connection.call(back.wait) is True
        with pytest.raises(ZeroDivisionError):
            connection.call(divmod, 1, 0)


def test_a_server_that_hangs_from_the_start_is_not_waited_for_once_a_file(monkeypatch):
    monkeypatch.setattr("ownmark.registry.connection._PROBE_TIMEOUT", 2)
    with moody_server() as (uri, state, _):
        state["status"] = (asked := []).append  # which gives None, and so no answer
        for _ in range(20):
            with pytest.raises(StoreError, match="cannot be reached"):
                connect(uri)
    assert 1 <= len(asked) < 5
