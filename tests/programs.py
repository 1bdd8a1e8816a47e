"""Real programs, run as users run them. Servers listen on loopback only."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import s3fs

_WEED_PARTS = ("master", "volume", "filer", "s3")
QUIET_BROWSER = ["disable-gpu", "no-first-run", "disable-sync", "disable-quic"]
QUIET_BROWSER += ["disable-background-networking", "disable-component-update"]
MLSERVER = Path(__file__).resolve().parents[1] / ".venv/mlserver/bin/mlserver"
WEED = MLSERVER.parents[2] / "seaweedfs/bin/weed"
# Two nodes of one worker each. A line on its input kills the second.
RAY_CLUSTER = """
import sys
from ray.cluster_utils import Cluster

small = {"num_cpus": 1, "object_store_memory": 100 << 20}
cluster = Cluster(True, head_node_args=small | {"include_dashboard": False})
second = cluster.add_node(**small)
print(cluster.address, flush=True)
sys.stdin.readline()
cluster.remove_node(second, allow_graceful=False)
sys.stdin.read()
"""
ONNX_RUNTIME = """
import numpy, onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyRequestCodec as Codec

class Onnx(MLModel):
    async def predict(self, payload):
        session = onnxruntime.InferenceSession("model.onnx")
        given = numpy.asarray(self.decode_request(payload, default_codec=Codec), "float32")
        scores = session.run(None, {session.get_inputs()[0].name: given})[-1]
        return Codec.encode_response(self.name, scores)
"""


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
    flags = ["headless", *QUIET_BROWSER]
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
        options = ["--host", "127.0.0.1", "--port", port, "--workers", 1]
    with _running([*command, *options], port, "/health", cwd, variables) as address:
        yield address


@contextmanager
def mlserver(folder):
    """It serves the folder's model.onnx as found. Its pins clash with ours, so it lives apart."""
    if not MLSERVER.exists():
        pytest.skip("MLServer is not installed: run make mlserver")
    (folder / "runtime.py").write_text(ONNX_RUNTIME)
    model = {"name": "found", "implementation": "runtime.Onnx"}
    (folder / "model-settings.json").write_text(json.dumps(model))
    with held_port() as port, held_port() as grpc:
        settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": grpc}
    settings |= {"parallel_workers": 0, "metrics_endpoint": None}
    (folder / "settings.json").write_text(json.dumps(settings))
    with _running([MLSERVER, "start", folder], port, "/v2/models/found/ready", folder, {}) as url:
        yield url


@contextmanager
def seaweedfs(folder):
    """An S3 server with the bucket `shop`. Yields the variables that reach it, and nothing else."""
    if not WEED.exists():
        pytest.skip("SeaweedFS is not installed: run make seaweedfs")
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
    with ExitStack() as held:
        parts = [f"{part}.port{end}" for part in _WEED_PARTS for end in ("", ".grpc")]
        ports = {part: held.enter_context(held_port()) for part in parts}
    command = [WEED, "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"]
    command += [f"-{part}={port}" for part, port in ports.items()]
    with _running(command, ports["s3.port"], "/healthz", folder, keys) as url:
        s3fs.S3FileSystem(key="tester", secret="not-a-secret", endpoint_url=url).mkdir("shop")
        yield keys | {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}


@contextmanager
def ray_cluster(folder):
    """Yields its address, a client's variables, and a function that kills one of its two nodes."""
    # Without this file, Ray asks the clouds' metadata addresses where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    own = {"HOME": folder, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0, "RAY_USAGE_STATS_ENABLED": 0}
    own |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}
    quick = {"RAY_health_check_initial_delay_ms": 0, "RAY_health_check_period_ms": 1000}
    with subprocess.Popen(
        [sys.executable, "-c", RAY_CLUSTER],
        env=environment(**own, **quick),
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address, own, lambda: print(file=process.stdin, flush=True)
        finally:
            process.stdin.close()
            process.wait(60)


@contextmanager
def _running(command, port, health, cwd, variables):
    address, command = f"http://127.0.0.1:{port}", list(map(str, command))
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
        while not _healthy(address + health):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)
        yield address
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _healthy(address):
    try:
        return httpx.get(address).is_success
    except httpx.TransportError:
        return False


def serve_model(folder, cwd):
    return server("mlflow", "models", "serve", "-m", folder, "--env-manager", "local", cwd=cwd)


@contextmanager
def endpoint(
    respond, parse=lambda body: json.loads(body)["inputs"], path="/invocations", headers=()
):
    """A server that misbehaves on demand, and wants these headers.

    `respond` maps the inputs to a status, a body and any headers of its own.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers["Content-Length"]))
            allowed = all(self.headers[name] == value for name, value in dict(headers).items())
            refusal = (404, b"") if self.path != path else None if allowed else (401, b"")
            status, body, *more = refusal or respond(parse(request))
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in dict(*more, **{"Content-Length": len(content)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}{path}"
        finally:
            running.shutdown()


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.1)
    return result


@dataclass(frozen=True)
class Served:
    process: subprocess.Popen
    url: str
    home: Path
    token: str
    api: httpx.Client

    def job(self, kind, file=None, **fields):
        files = {"file": (Path(file).name, Path(file).read_bytes())} if file else None
        answer = self.api.post(kind, params={"wait": 120}, files=files, data=fields)
        assert answer.status_code == 200, answer.text
        return answer.json()


@contextmanager
def serving(home, *options, **variables):
    """`ownmark serve` on a free port. What it says goes to serve.log, beside the vault."""
    log = Path(home).with_name(f"{Path(home).name}-serve.log")
    with log.open("w") as output:
        command = ["ownmark", "serve", "--port", "0", *options]
        env = environment(OWNMARK_HOME=home, **variables)
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output, cwd=log.parent)
    try:
        until(lambda: "MLflow  " in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        url = re.search(r"Ownmark +(http://[^/]+)", log.read_text())[1]
        token = Path(home, "token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=f"{url}/ownmark/api/", headers=headers, timeout=150) as api:
            yield Served(process, url, Path(home), token, api)
    finally:
        process.terminate()
        process.wait(30)


@contextmanager
def postgresql():
    """The URI of a new database. PostgreSQL will not run as root."""
    folder = next(Path("/usr/lib/postgresql").glob("*/bin"), None)
    if not folder:
        pytest.skip("postgresql is not installed")
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as scratch:
        if user:
            shutil.chown(scratch, **user)

        def call(program, *arguments):
            command = [folder / program, "-D", f"{scratch}/data", *arguments]
            subprocess.run(command, check=True, cwd=scratch, stdout=subprocess.DEVNULL, **user)

        with held_port() as port:
            options = f"-h 127.0.0.1 -p {port} -k {scratch} -F"
        call("initdb", "-U", "mlflow", "-A", "trust", "-E", "UTF8", "--no-sync")
        call("pg_ctl", "-o", options, "-l", f"{scratch}/log", "-w", "start")
        try:
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "-m", "immediate", "stop")


@contextmanager
def authority(folder):
    """`openssl ts` behind HTTP. Yields its URL and its root certificate."""
    need("openssl")
    folder.mkdir(exist_ok=True)
    (folder / "tsa.cnf").write_text(
        "[tsa]\ndefault_tsa = main\n[main]\nserial = serial\nsigner_cert = tsa.pem\n"
        "signer_key = tsa.key\nsigner_digest = sha256\ndefault_policy = 1.2.3.4.1\n"
        "digests = sha256, sha512\ness_cert_id_alg = sha256\n"
    )

    def openssl(arguments, content=None):
        command = ["openssl", *arguments.split()]
        return subprocess.run(
            command, input=content, cwd=folder, check=True, capture_output=True
        ).stdout

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    openssl(f"{new} -subj /CN=root -keyout root.key -out root.pem")
    openssl(
        f"{new} -subj /CN=tsa -keyout tsa.key -out tsa.pem -CA root.pem -CAkey root.key -addext "
        "extendedKeyUsage=critical,timeStamping -addext basicConstraints=critical,CA:false"
    )

    def stamp(query):
        return 200, openssl("ts -reply -config tsa.cnf -queryfile /dev/stdin", query)

    with endpoint(stamp, parse=bytes) as url:
        yield url, folder / "root.pem"
