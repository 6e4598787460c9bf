"""A real PostgreSQL server in a temporary folder, from the binaries that `make setup` fetches."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

BIN = Path(__file__).parents[2] / ".cluster/tools/bin"
_NOBODY = 65534


def free_port(address="127.0.0.1"):
    with socket.create_server((address, 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    """`with Postgres() as server:`, then `server.new_database()` gives a URL. It trusts whoever reaches `address`."""

    def __init__(self, address="127.0.0.1", *, fsync=False):
        self.address, self.port, self._fsync = address, free_port(address), fsync
        self._folder = Path(tempfile.mkdtemp(prefix="agentrun-postgres-"))
        self._names = (f"journal{number}" for number in itertools.count())

    def __enter__(self):
        if os.geteuid() == 0:
            os.chown(self._folder, _NOBODY, _NOBODY)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=agentrun", "--encoding=UTF8", "--no-locale")
        (self._folder / "data/pg_hba.conf").write_text("host all all all trust\n")
        with (self._folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses='{self.address}'\nport={self.port}\nunix_socket_directories=''\n")
            settings.write(f"fsync={self._fsync}\n")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        """As a crash would: with no checkpoint, and with every connection cut."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self):
        self.stop()
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://agentrun@{self.address}:{self.port}/{database}"

    def new_database(self):
        name = next(self._names)
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        # PostgreSQL refuses to run as root.
        user = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        command = [BIN / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **user)
        assert done.returncode == 0, done.stdout + done.stderr
