"""Projects on disk, and real `mastrad` processes on them."""

import contextlib
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import msgpack

from mastrad import Client, MastradError

ROOT = Path(__file__).parents[2]
MASTRAD = [sys.executable, "-m", "mastrad"]
WORKER = [sys.executable, "-P", Path(__file__).with_name("worker.py")]
PATIENCE = 30


def agent(folder="main", *, model=None, extra="", tools=None):
    """The files of an agent whose scripted model has the folder's own name."""
    folder = folder.replace("/", "/subagents/")
    name = folder.rpartition("/")[2]
    model = model or f"'fake/{name}'"
    config = f"config = agent_config(model={model}, description='The {name}.', {extra})"
    return {
        f"agents/{folder}/config.py": f"from mastrad import *\n{config}\n",
        f"agents/{folder}/instructions.md": f"You are {name}.",
        **{f"agents/{folder}/tools/{key}.py": code for key, code in (tools or {}).items()},
    }


def eventually(condition, patience=None):
    deadline = time.monotonic() + (patience or PATIENCE)
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


def open_database(root):
    return sqlite3.connect(root / ".mastra/mastra.db", timeout=PATIENCE, isolation_level=None)


def shifted_clock(folder, seconds):
    """Return an environment in which Python's `time.time` is that many seconds ahead."""
    folder.mkdir(exist_ok=True)
    patch = f"import time\ntime.time = lambda real=time.time: real() + {seconds}\n"
    (folder / "sitecustomize.py").write_text(patch)
    path = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}


class Project:
    def __init__(self, root, provider):
        self.root = root
        self.settings = f'[providers.fake]\nbase_url = "{provider.url}"\n'
        self.daemons = []
        self.write({"mastra.toml": self.settings})

    def write(self, *groups):
        for files in groups:
            for name, content in files.items():
                path = self.root / name
                path.parent.mkdir(parents=True, exist_ok=True)
                data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
                path.write_bytes(data)
        return self

    def cli(self, *args, input="", **options):
        return subprocess.run(
            [*MASTRAD, *args],
            **{"cwd": self.root, "timeout": PATIENCE, **options},
            input=input,
            capture_output=True,
            text=True,
        )

    def dev(self, *args, **options):
        return self.serve(*args, command="dev", **options)

    def serve(self, *args, command="serve", **options):
        self.daemons.append(daemon := Daemon(self.root, command, args, options))
        daemon.wait_until_ready()
        return daemon

    def worker(self, module="mastra", **options):
        """Start a program that opens that module's `mastra` as a library."""
        self.daemons.append(worker := Worker(self.root, module, options))
        worker.wait_until_ready()
        return worker


class Server:
    """A process that answers the methods on a socket."""

    def __init__(self, root, command, options, client):
        self.root = root
        self.log_file = root.parent / f"daemon-{time.monotonic_ns()}.log"
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                command, **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            )
        self.client = client
        self.call, self.run = self.client.call, self.client.run

    def wait_until_ready(self, patience=None):
        def answers():
            assert self.process.poll() is None, self.log
            with contextlib.suppress(MastradError):
                return self.call("daemon.info")

        eventually(answers, patience)

    @property
    def log(self):
        return self.log_file.read_text()

    def actor(self, name):
        return next((a for a in self.call("daemon.status")["children"] if a["name"] == name), None)

    def wait_for(self, run_id, status):
        """Return the run's result once it has that status. Fail if it ends in another way."""

        def reached():
            result = self.call("runs.get", run_id=run_id)
            return result["status"] in (status, "completed", "failed", "cancelled") and result

        result = eventually(reached)
        assert result["status"] == status, result
        return result

    def open_files(self):
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def freeze(self):
        """Stop the process with SIGSTOP, at a moment when it is in no write transaction."""
        with contextlib.closing(open_database(self.root)) as database:
            database.execute("BEGIN IMMEDIATE")
            self.process.send_signal(signal.SIGSTOP)
            os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def connect(self):
        return Raw(self.socket)

    def begin(self, method, /, **params):
        """Send a request on a connection of its own, whose `result` waits for the answer."""
        (connection := self.connect()).send(1, method, **params)
        return connection


class Daemon(Server):
    def __init__(self, root, command, args, options):
        super().__init__(root, [*MASTRAD, command, "-C", root, *args], options, Client(root))

    def wait_until_ready(self, patience=None):
        super().wait_until_ready(patience)
        self.socket = self.client._caller._where.daemon().socket


class Worker(Server):
    def __init__(self, root, module, options):
        self._folder = tempfile.TemporaryDirectory()  # a test's own is too long for a socket
        self.socket = Path(self._folder.name, "socket")
        command = [*WORKER, root, module, self.socket]
        super().__init__(root, command, options, Client(socket=self.socket))

    def kill(self):
        super().kill()
        self._folder.cleanup()


class Raw:
    """A bare connection, for saying what the clients would not."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(os.fspath(path))
        self.frames = msgpack.Unpacker()
        self.events = []

    def send(self, id, method, /, **params):
        self.send_frame([0, id, method, [params]])

    def send_frame(self, frame):
        self.socket.sendall(msgpack.packb(frame))

    def frame(self):
        """The next frame, or None at the end."""
        while (frame := next(self.frames, None)) is None:
            if not (data := self.socket.recv(2**16)):
                return None
            self.frames.feed(data)
        return frame

    def response(self):
        while (frame := self.frame()) and frame[0] == 2:
            self.events.append(frame[2][0])
        return frame

    def event(self, **fields):
        """Read on to the next event that has these fields."""
        while True:
            frame = self.frame()
            assert frame and frame[0] == 2, f"no event had {fields} before {frame}"
            self.events.append(event := frame[2][0])
            if fields.items() <= event.items():
                return event

    def result(self):
        """Return the next response's result, or raise its error."""
        if not (response := self.response()):
            raise ConnectionError
        if error := response[2]:
            raise MastradError(*error[:2])
        return response[3]

    def close(self):
        self.socket.close()
