"""Ctrl-C stops a command, whatever it is doing."""

import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import bombs
import programs
import psutil
import pytest

from ownmark import progress
from ownmark.platform.crews.window import in_order


@contextmanager
def started(*arguments, **variables):
    """With Ctrl-C enabled, though the tests may run in the background."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=programs.environment(**variables),
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_verifying_an_endless_model_stops_and_leaves_no_process(lab, tmp_path):
    def busy_child():
        children = psutil.Process(command.pid).children()
        return next((each for each in children if each.cpu_times().user > 1.5), None)

    suspect = bombs.endless_onnx(tmp_path / "loop.onnx")
    with started("-m", "ownmark", "verify", suspect, OWNMARK_HOME=lab.vault.path) as command:
        child = programs.until(busy_child)
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 130
    assert not child.is_running()


def test_a_command_ends_though_a_library_call_does_not():
    script = """
import hashlib
from ownmark.platform import cli
cli.interrupts.GRACE_SECONDS = 0.2
@cli.app.command()
def stuck():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
cli.main()
"""
    with started("-c", script, "stuck") as command:
        command.stdout.readline()
        process = psutil.Process(command.pid)
        before = process.cpu_times().user
        programs.until(lambda: process.cpu_times().user > before + 0.05)
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 130


def test_a_batch_that_is_left_stops_its_threads_at_their_next_step():
    running, stopped = threading.Event(), threading.Event()

    def job(number):
        if not number:
            return running.wait()
        with pytest.raises(KeyboardInterrupt):
            for _ in progress.track(range(10**12), "Training"):
                running.set()
        return stopped.set()

    with closing(in_order(job, range(2), 2)) as results:
        next(results)
    assert stopped.wait(60)
