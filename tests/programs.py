"""Real programs, run as users run them. Servers listen on loopback only."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx


def environment(**variables):
    """Ours, with this Python's programs first, as in an activated environment."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}


def run(*command, cwd=None, **variables):
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=600,
    )


def browser(profile, *arguments):
    """Headless, and with no name resolving, so that it reaches nothing but the file it is given."""
    flags = ["headless", "disable-gpu", "no-first-run", "disable-sync", "disable-quic"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND", f"user-data-dir={profile}"]
    flags += ["no-sandbox"] * (os.geteuid() == 0)
    return run("chromium", *(f"--{flag}" for flag in flags), *arguments)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def held_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def server(*command, cwd, **variables):
    """Start an MLflow server of either kind, and yield its address once it is healthy."""
    with held_port() as port:
        address = f"http://127.0.0.1:{port}"
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    log = Path(cwd, f"server-{port}.log")
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment(**variables),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 180
        while not _healthy(address):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)
        yield address
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _healthy(address):
    try:
        return httpx.get(f"{address}/health").is_success
    except httpx.TransportError:
        return False


def serve_model(folder, cwd):
    return server("mlflow", "models", "serve", "-m", folder, "--env-manager", "local", cwd=cwd)


@contextmanager
def endpoint(respond):
    """A server that misbehaves on demand. `respond` maps the inputs to a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = respond(request["inputs"])
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}/invocations"
        finally:
            running.shutdown()
