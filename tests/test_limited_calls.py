"""The child process that has limits of time and memory."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import programs
import psutil
import pytest

from ownmark.errors import DataError
from ownmark.media.limited import calls
from ownmark.media.limited.process import Limits

LIMITS = Limits(memory=256 << 20, seconds=60, total_seconds=600, error=DataError)
ENDLESS = re.match, "(a*)*b", "a" * 99  # which never lets go of the interpreter's lock


def call(*work, **limits):
    return calls.call("odd.bin", replace(LIMITS, **limits), *work)


def test_a_child_is_reused_and_replaced_when_it_dies():
    first = call(os.getpid)
    assert first != os.getpid() and call(os.getpid) == first
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert call(os.getpid) != first


def test_an_exception_comes_back_as_it_is():
    with pytest.raises(ValueError, match="invalid literal"):
        call(int, "x")


@pytest.mark.parametrize(
    ("work", "limits", "cause"),
    [
        (ENDLESS, {"seconds": 1}, "is past the limit of 1 seconds for one step"),
        (ENDLESS, {"total_seconds": 1}, "is past the limit of 1 seconds in all"),
        ((os.urandom, 1 << 30), {}, "is past the limit of 0.25 GiB of memory"),
        ((bytes, 1 << 60), {}, "needs more memory than there is"),
        ((os._exit, 1), {}, "crashed"),
    ],
)
def test_a_failure_names_the_file_and_the_limit(work, limits, cause):
    with pytest.raises(DataError, match=f"odd.bin {cause}"):
        call(*work, **limits)
    assert call(abs, -2) == 2


def test_after_a_limit_no_later_call_succeeds():
    with calls.holding("odd.bin", LIMITS, int, 1 << 30) as held:
        for function in (os.urandom, abs):
            with pytest.raises(DataError, match="of memory"):
                held.call(function)


def test_threads_get_their_own_answers():
    def own(number):
        with calls.holding("odd.bin", LIMITS, int, number) as held:
            return [held.call(pow, 2), shared.call(max, number)]

    with calls.holding("shared.bin", LIMITS, int, 0) as shared, ThreadPoolExecutor(3) as threads:
        assert list(threads.map(own, range(30))) == [[n**2, n] for n in range(30)]


def started(body):
    header = """
import os, re, sys
from ownmark.errors import DataError
from ownmark.media.limited.calls import Limits, call
def run(*work):
    return call("odd.bin", Limits(1 << 30, 600, 600, DataError), *work)
"""
    return subprocess.Popen([sys.executable, "-c", header + body], stdout=subprocess.PIPE)


def test_a_fork_starts_its_own_child():
    body = """
first = run(os.getpid)
if not (fork := os.fork()):
    os._exit(run(os.getppid) != os.getpid())
sys.exit(os.waitpid(fork, 0)[1] or run(os.getpid) != first)
"""
    with started(body) as parent:
        assert parent.wait(90) == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_busy_child_ends_with_its_parent(how):
    body = """
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
print(run(os.getpid), flush=True); run(re.match, "(a*)*b", "a" * 99)
"""
    with started(body) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        idle = child.cpu_times().user
        programs.until(lambda: child.cpu_times().user > idle + 0.05)
        parent.send_signal(how)
        assert parent.wait(90) == -how
    programs.until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
