"""Real PostgreSQL, SeaweedFS and Ray on loopback. What is missing is installed under .cache/ when first needed."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import psycopg
from pyarrow.fs import S3FileSystem

from tests.support.data import ROOT
from tests.support.waiting import eventually

CACHE = ROOT / ".cache"
HOST = "127.0.0.1"
PASSWORD = "hunter2-s3cr3t"
BUCKET = "memory"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "test-key",
    "AWS_SECRET_ACCESS_KEY": "test-s3cr3t",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.urandom(16).hex(),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # `ray start` would otherwise report that statistics are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray from looking for an outside address
}


def conda_program(package, name):
    program = CACHE / package / "bin" / name
    if not program.exists():
        assert shutil.which("micromamba"), f"the cluster tests install {package} with micromamba, which is not on PATH"
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, "--prefix", CACHE / package, package], check=True)
    return program


def spark_library():
    """The folder to import pyspark from. At 500 MB, it is too large for the dev extra."""
    if not (CACHE / "spark" / "pyspark").exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", CACHE / "spark", "pyspark"], check=True
        )
    return CACHE / "spark"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Service:
    """A server in a scratch folder, which can be stopped and started again on the same port."""

    def __init__(self):
        self.folder, self.process = Path(tempfile.mkdtemp(prefix="ms-")), None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def launch(self, command, is_ready, **options):
        log = self.folder / "output.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, cwd=self.folder, start_new_session=True, **options
            )

        def answers():
            assert self.process.poll() is None, log.read_text()[-3000:]
            with suppress(OSError, psycopg.OperationalError):
                return is_ready()

        eventually(answers)

    def stop(self, how=signal.SIGTERM):
        if process := self.process:
            process.send_signal(how)
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            self.process = None


class Postgres(Service):
    def __init__(self):
        super().__init__()
        (self.port,) = free_ports(1)
        # PostgreSQL will not run as root, and `nobody` may have no way into the checkout, so the system's comes first.
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        system = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
        self._program = system[-1] if system else conda_program("postgresql", "postgres")
        self._names = itertools.count()
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, "nobody")
        options = "-D data -U agent --pwfile password -A scram-sha-256 -E UTF8 --no-sync --locale C".split()
        # A language's order of names differs from SQLite's, so it is the harder case.
        options += ["--locale-provider", "icu", "--icu-locale", "en"]
        initdb = self._program.with_name("initdb")
        subprocess.run([initdb, *options], cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._user)

    def url(self, database="postgres"):
        return f"postgresql://agent:{PASSWORD}@{HOST}:{self.port}/{database}"

    def start(self):
        command = [self._program, "-D", "data", "-h", HOST, "-p", str(self.port), "-k", ""]
        self.launch(command, lambda: self.run("select 1"), **self._user)

    def stop(self, how=signal.SIGQUIT):
        """By default with no checkpoint, as in a crash."""
        super().stop(how)

    def run(self, sql, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        self.run(f"create database {(name := f'store{next(self._names)}')}")
        return self.url(name)


class S3(Service):
    def __init__(self):
        super().__init__()
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self._names = itertools.count()
        self.endpoint = f"{HOST}:{self._ports['s3.port']}"
        keys = {"accessKey": ENVIRONMENT["AWS_ACCESS_KEY_ID"], "secretKey": ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.system = S3FileSystem(
            access_key=keys["accessKey"],
            secret_key=keys["secretKey"],
            region=ENVIRONMENT["AWS_REGION"],
            endpoint_override=self.endpoint,
            scheme="http",
            allow_bucket_creation=True,
        )

    def start(self):
        options = f"""-dir=. -ip={HOST} -ip.bind={HOST} -master.telemetry=false -master.peers=none
            -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock
            -master.volumeSizeLimitMB=1000 -volume.max=32 -volume.minFreeSpace=100MiB -volume.preStopSeconds=0"""
        ports = [f"-{name}={port}" for name, port in self._ports.items()]
        self.launch([conda_program("seaweedfs", "weed"), "server", *options.split(), *ports], self._takes_writes)

    def stop(self, how=signal.SIGKILL):
        super().stop(how)

    def _takes_writes(self):
        self.system.create_dir(BUCKET)
        self.write(f"{BUCKET}/ready", b"x" * 5000)
        return self.read(f"{BUCKET}/ready")

    def read(self, key):
        with self.system.open_input_file(key) as file:
            return file.read()

    def write(self, key, content):
        with self.system.open_output_stream(key) as file:
            file.write(content)

    def url(self, path):
        return f"s3://{path}?endpoint_override={self.endpoint}&scheme=http&region={ENVIRONMENT['AWS_REGION']}"

    def new_prefix(self):
        return self.url(f"{BUCKET}/store{next(self._names)}")


class Ray(Service):
    def __init__(self, workers):
        super().__init__()
        self._workers, (self._port,) = workers, free_ports(1)
        self.address = f"{HOST}:{self._port}"
        # Unless it finds this file in its home, Ray asks the clouds' metadata addresses where it is.
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    def start(self):
        options = f"""--head --block --node-ip-address={HOST} --port={self._port} --temp-dir={self.folder}
            --num-cpus={self._workers} --num-gpus=0 --resources={{"TPU":0}} --object-store-memory=100000000
            --disable-usage-stats --include-dashboard=false --no-monitor
            --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0"""
        self.launch(
            [Path(sys.executable).with_name("ray"), "start", *options.split()],
            lambda: "Ray runtime started" in (self.folder / "output.log").read_text(),
            env=os.environ | ENVIRONMENT | {"HOME": str(self.folder), "PYTHONUNBUFFERED": "1", "PYTHONPATH": str(ROOT)},
        )

    def worker_at(self, port):
        """This cluster's process that has a connection from a local port."""
        processes = psutil.Process(self.process.pid).children(recursive=True)
        return next(one for one in processes if any(link.laddr.port == port for link in one.net_connections()))
