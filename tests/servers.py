"""Real PostgreSQL, MariaDB, Redis and S3-compatible servers on loopback. `tests/install-servers` installs them."""

import os
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import psutil
import pytest

from recmodels.locations.databases import connect_database

PASSWORD = "planted-9f3K@x/7#q"
"""The password of every server. Its special characters need percent-encoding in a URL."""
PASSWORD_MARKER = "planted-9f3K"
"""The part of `PASSWORD` that each of its encodings contains."""
START_TIMEOUT_SECONDS = 120


def find_program(name):
    directories = [
        os.environ["PATH"],
        Path(sys.prefix, "servers/bin"),
        "/usr/sbin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin")),
    ]
    path = shutil.which(name, path=os.pathsep.join(map(str, directories)))
    if path is None:
        raise FileNotFoundError(f"{name} is not installed; run: tests/install-servers {sys.prefix}")
    return path


class Server:
    """A server process with a fixed port and data directory, which both survive a restart."""

    stop_signal = signal.SIGTERM

    def __init__(self, directory):
        self.directory, self.process, self.environment = directory, None, {}
        # PostgreSQL and MariaDB refuse to run as root.
        self.user = "nobody" if os.geteuid() == 0 and isinstance(self, DatabaseServer) else None
        if self.user:
            shutil.chown(directory, self.user)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    @classmethod
    @contextmanager
    def launch(cls):
        with TemporaryDirectory(prefix="recmodels-server-") as directory:
            server = cls(Path(directory))
            server.initialize()
            try:
                server.start()
                yield server
            finally:
                server.kill()

    def initialize(self):
        """Create the files that the first start needs."""

    def spawn_program(self, name, *arguments):
        with (self.directory / "server.log").open("ab") as log:
            return subprocess.Popen(
                [find_program(name), *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                user=self.user,
                env=os.environ | self.environment,
            )

    def run_program(self, name, *arguments):
        assert self.spawn_program(name, *arguments).wait(START_TIMEOUT_SECONDS) == 0, self.read_log()

    def read_log(self):
        return (self.directory / "server.log").read_text(errors="replace")

    def start(self):
        """Start the server unless it is running, and wait until it answers."""
        if self.process and self.process.poll() is None:
            return
        self.process = self.spawn_program(*self.build_command())
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while True:
            try:
                return self.check_ready()
            except Exception as error:
                assert self.process.poll() is None and time.monotonic() < deadline, (error, self.read_log())
                time.sleep(0.1)

    def stop(self):
        """Shut the server down cleanly, which disconnects its clients."""
        self.process.send_signal(self.stop_signal)
        self.process.wait(START_TIMEOUT_SECONDS)

    def kill(self):
        """Kill the server and its children, as a crash would."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)  # so that it starts no further child
            children = psutil.Process(self.process.pid).children(recursive=True)
            for process in (*children, self.process):
                process.kill()
            self.process.wait()
            psutil.wait_procs(children, timeout=5)

    def restart(self):
        self.stop()
        self.start()


class DatabaseServer(Server):
    def get_url(self, database, password=PASSWORD):
        return f"{self.scheme}://shop:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def check_ready(self):
        execute_sql(self.get_url(self.system_database), "SELECT 1")

    def create_database(self):
        """Create an empty database, and return its URL with the password of a superuser."""
        self.start()
        name = f"shop_{uuid.uuid4().hex[:8]}"
        execute_sql(self.get_url(self.system_database), f"CREATE DATABASE {name}")
        return self.get_url(name)


class PostgreSQL(DatabaseServer):
    scheme, system_database, stop_signal = "postgresql", "postgres", signal.SIGINT

    def initialize(self):
        (self.directory / "password").write_text(PASSWORD)
        options = (
            "--username=shop --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale --no-sync"
        )
        self.run_program("initdb", "data", *options.split())

    def build_command(self):
        options = "-D data -h 127.0.0.1 -c unix_socket_directories= -c fsync=off -c TimeZone=Asia/Kolkata"
        return ["postgres", "-p", self.port, *options.split()]


class MariaDB(DatabaseServer):
    scheme, system_database = "mysql", "mysql"

    def list_options(self):
        return ["--no-defaults", f"--datadir={self.directory}/data", "--innodb-log-file-size=16M"]

    def initialize(self):
        self.run_program("mariadb-install-db", *self.list_options(), "--skip-test-db", "--skip-name-resolve")
        (self.directory / "init.sql").write_text(
            f"GRANT ALL ON *.* TO shop@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        )

    def build_command(self):
        options = (
            f"--port={self.port} --bind-address=127.0.0.1 --socket=socket --skip-name-resolve "
            "--character-set-server=utf8mb4 --default-time-zone=+05:30"
        )
        return ["mariadbd", *self.list_options(), f"--init-file={self.directory}/init.sql", *options.split()]


class Redis(Server):
    @property
    def url(self):
        return f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/0"

    def build_command(self):
        options = f"--port {self.port} --bind 127.0.0.1 --appendonly yes --requirepass {PASSWORD}"
        return ["redis-server", *options.split()]

    def connect(self):
        import redis

        return redis.Redis.from_url(self.url, decode_responses=True)

    def check_ready(self):
        with self.connect() as client:
            client.dbsize()


class MinIO(Server):
    @property
    def client_environment(self):
        """The variables that direct the AWS SDK to this server, and away from every other credential source."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "shop",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def build_command(self):
        self.environment = {
            "MINIO_ROOT_USER": "shop",
            "MINIO_ROOT_PASSWORD": PASSWORD,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        return ["minio", "server", "data", "--certs-dir=certs", f"--address=127.0.0.1:{self.port}"]

    def check_ready(self):
        import httpx

        httpx.get(f"http://127.0.0.1:{self.port}/minio/health/cluster", trust_env=False).raise_for_status()


@contextmanager
def open_truncating_proxy(server_port, limit):
    """Yield a port whose connections reach `server_port`, and end cleanly after `limit` bytes of replies."""

    def forward_bytes(source, destination, remaining):
        with suppress(OSError):
            while remaining and (data := source.recv(min(remaining, 65_536))):
                destination.sendall(data)
                remaining -= len(data)
            destination.shutdown(socket.SHUT_WR)

    def serve_connection(client, address, proxy):
        with socket.create_connection(("127.0.0.1", server_port)) as upstream:
            threading.Thread(target=forward_bytes, args=(client, upstream, sys.maxsize), daemon=True).start()
            forward_bytes(upstream, client, limit)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve_connection) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


def execute_sql(url, *statements):
    """Execute `statements` in autocommit mode on one connection, and return the rows of the last one."""
    with connect_database(url, read_only=False) as connection, closing(connection.cursor()) as cursor:
        for statement in statements:
            cursor.execute(statement)
            rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else []
        return rows


@pytest.fixture(scope="session")
def postgresql_server():
    with PostgreSQL.launch() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    with MariaDB.launch() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis.launch() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with MinIO.launch() as server:
        yield server


@pytest.fixture
def postgresql_url(postgresql_server):
    return postgresql_server.create_database()


@pytest.fixture
def mysql_url(mysql_server):
    return mysql_server.create_database()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/shop.sqlite"


@pytest.fixture
def duckdb_url(tmp_path):
    return f"duckdb:///{tmp_path}/shop.duckdb"


@pytest.fixture(params=["postgresql", "mysql", "sqlite", "duckdb"])
def database_url(request):
    """The URL of an empty database of each kind."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def redis_url(redis_server):
    """The URL of an empty Redis database."""
    redis_server.start()
    with redis_server.connect() as client:
        client.flushall()
    return redis_server.url


@pytest.fixture
def s3_url(s3_server, monkeypatch):
    """The URL of an empty bucket, with the credentials and the endpoint in the environment."""
    from recmodels.locations.stores import open_store

    s3_server.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.client_environment.items():
        monkeypatch.setenv(name, value)
    url = f"s3://shop-{uuid.uuid4().hex[:8]}"
    with open_store(url) as (file_system, path):
        file_system.mkdir(path)
    return url
