"""Start everything on one port, and stop it all again."""

import ipaddress
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import uvicorn
from filelock import FileLock, Timeout
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Mount, Route

from ownmark.errors import UsageError, VaultError
from ownmark.media.files import write_atomically
from ownmark.platform import children
from ownmark.platform.home import Home
from ownmark.platform.server import api, guards, old_reports, tracking
from ownmark.platform.server.jobs import Jobs
from ownmark.platform.server.login import ADMIN
from ownmark.registry import folders
from ownmark.registry.policy import Policy

TOKEN_FILE, HOOK_FILE = "token", "webhook-secret"
_LEAST_TOKEN = 16
_RESTART_SECONDS = 2


def serve(host: str, port: int, login: bool, say: Callable[[str], None]) -> None:
    home = Home(None, None, None)
    home.make()
    Policy.of(home.path)
    # Uvicorn raises the signal again once it has stopped. The children must be stopped too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home.path / "serve.lock", blocking=False))
        except Timeout:
            raise UsageError(f"Another ownmark serve is running on {home.path}.") from None
        listener = stack.enter_context(_listening(host, port))
        address, port = listener.getsockname()[:2]
        login = login or not ipaddress.ip_address(address).is_loopback
        token, store = _token(home), home.store
        if home.has_key and not (home.path / folders.OWNER_FILE).exists():
            home.ledger()
        old_reports.move_pictures(home)

        environment = home.environment()
        jobs = Jobs(home.path / "jobs", environment)
        stack.callback(jobs.stop)
        stack.enter_context(_worker(environment))
        routes = [
            Route("/ownmark", lambda _: RedirectResponse("/ownmark/")),
            Mount("/ownmark", api.create(home, jobs, token)),
            Route("/", lambda _: RedirectResponse(store.label))
            if store.served
            else Mount("/", tracking.create(home, token, login)),
        ]
        missing = JSONResponse({"detail": "There is no such thing."}, 404)
        app = Starlette(routes=routes, exception_handlers={404: lambda _, __: missing})
        tracking.forbid_key(home)

        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        # A terminal gets a link that signs in. A log does not.
        say(f"Ownmark  {url}/ownmark/" + (f"#token={token}" if os.isatty(1) else ""))
        say(f"API      {url}/ownmark/openapi.json, with the token in {home.path / TOKEN_FILE}")
        how = f", as {ADMIN}, at first with that token" * (login and not store.served)
        say(f"MLflow   {store.label if store.served else url}{how}")
        settings = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3)
        uvicorn.Server(settings).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise UsageError(
            f"{host}:{port} cannot be served: {error.strerror}. Try --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _token(home: Home) -> str:
    """Made once. Delete the file for a new one."""
    path = home.path / TOKEN_FILE
    if not path.exists():
        write_atomically(path, f"{secrets.token_urlsafe(32)}\n".encode(), replace=False, mode=0o600)
    if len(token := path.read_text().strip()) < _LEAST_TOKEN:
        raise VaultError(f"{path} is too short to be a token. Delete it, and a new one is made.")
    write_atomically(
        home.path / HOOK_FILE, guards.hook_secret(token).encode(), replace=True, mode=0o600
    )
    return token


@contextmanager
def _worker(environment: dict[str, str]) -> Iterator[None]:
    """Started again whenever it dies."""
    stopping = threading.Event()

    def keep() -> None:
        while not stopping.is_set():
            child = children.start("-m", "ownmark", "worker", environment=environment)
            while child.process.poll() is None and not stopping.wait(0.2):
                pass
            child.stop()
            stopping.wait(_RESTART_SECONDS)

    keeper = threading.Thread(target=keep)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()
