"""A real llama-server with SmolLM2-135M on loopback. Both are installed under .cache/ when first needed."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import httpx2

from tests.support.data import ROOT
from tests.support.waiting import eventually

CACHE = ROOT / ".cache"
WINDOW = 2048


def _server():
    server = CACHE / "llama" / "bin" / "llama-server"
    if not server.exists():
        assert shutil.which("micromamba"), "the model tests install llama.cpp with micromamba, which is not on PATH"
        install = "micromamba create --yes --quiet --override-channels --channel conda-forge llama.cpp=*=cpu*".split()
        subprocess.run([*install, "--prefix", CACHE / "llama"], check=True)
    return server


def _weights():
    weights = CACHE / "smollm2-135m-q8.gguf"
    if not weights.exists():
        from tests.support.smollm import convert

        convert(partial := weights.with_suffix(".partial"))
        partial.replace(weights)
    return weights


@contextmanager
def llama_server():
    """Yield the base URL."""
    CACHE.mkdir(exist_ok=True)
    command = [_server(), "--model", _weights(), "--offline", "--no-webui", "--host", "127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--port {port} --ctx-size {WINDOW} --parallel 1 --threads 1 --temp 0".split()
    log = CACHE / "llama-server.log"
    with log.open("wb") as output, subprocess.Popen(command + options, stdout=output, stderr=output) as process:

        def is_ready():
            assert process.poll() is None, log.read_text()[-2000:]
            try:
                return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
            except httpx2.TransportError:
                return False

        try:
            eventually(is_ready)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
