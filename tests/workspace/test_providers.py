"""Every provider of ours keeps the contract, against a local stand-in where it is remote."""

import base64
import http.server
import json
import os
import re
import struct
import subprocess
import threading

import boto3
import pytest
from moto.server import ThreadedMotoServer

from mastrad import MastradError
from mastrad.e2b import e2b_sandbox_provider
from mastrad.testing import check_filesystem_provider, check_sandbox_provider
from mastrad.workspace.catalog import FSSPEC_FILESYSTEM, LOCAL_FILESYSTEM, LOCAL_SANDBOX
from mastrad.workspace.providers import Config
from mastrad.workspace.shell_files import ShellFilesystem
from tests.support.project import ROOT, agent
from tests.support.provider import LocalServer


@pytest.fixture
def e2b(tmp_path):
    """E2B's control API and its in-sandbox daemon, with a folder for each sandbox."""
    live = {}

    class StandIn(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            if size := self.headers["content-length"]:
                body = self.rfile.read(int(size))
            else:
                body = b""
                while size := int(self.rfile.readline(), 16):
                    body += self.rfile.read(size + 2)[:-2]
                self.rfile.readline()
            if self.path.endswith("/sandboxes"):
                id = os.urandom(4).hex()
                (folder := tmp_path / id).mkdir()
                live[id] = folder
                made = {"templateID": "base", "clientID": "c", "envdVersion": "0.5.0"}
                self.answer(201, made | {"sandboxID": id})
            elif folder := live.get(self.headers["e2b-sandbox-id"]):
                self.start(json.loads(body[5:])["process"], folder)
            else:
                self.answer(502, {"code": 502, "message": "The sandbox was not found"})

        def do_DELETE(self):
            live.pop(self.path.rpartition("/")[2], None)
            self.send_response(204)
            self.end_headers()

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def start(self, asked, folder):
            def frame(message, flags=0):
                data = json.dumps(message).encode()
                self.wfile.write(struct.pack(">BI", flags, len(data)) + data)

            def relay(name):
                while data := getattr(process, name).read1():
                    frame({"event": {"data": {name: base64.b64encode(data).decode()}}})

            self.send_response(200)
            self.send_header("content-type", "application/connect+json")
            self.end_headers()
            command = [asked["cmd"], *(word for word in asked["args"] if word != "-l")]
            env = {"PATH": os.defpath, **asked.get("envs", {})}
            with subprocess.Popen(command, cwd=folder, env=env, stdout=-1, stderr=-1) as process:
                frame({"event": {"start": {"pid": process.pid}}})
                (thread := threading.Thread(target=relay, args=["stderr"])).start()
                relay("stdout")
                thread.join()
            frame({"event": {"end": {"exitCode": process.returncode, "exited": True}}})
            frame({}, 2)

        def log_message(self, *args):
            pass

    with LocalServer(StandIn) as server:
        os.environ.update(E2B_API_URL=server.origin, E2B_SANDBOX_URL=server.origin)
        os.environ["E2B_API_KEY"] = "e2b_" + "0" * 40
        yield live


@pytest.fixture
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
    boto3.client("s3", endpoint_url=url).create_bucket(Bucket="bucket")
    yield {"url": "s3://bucket/prefix", "options": {"endpoint_url": url}}
    server.stop()


async def test_the_local_sandbox(isolation):
    await check_sandbox_provider(LOCAL_SANDBOX, {"isolation": isolation})


async def test_the_local_sandbox_without_isolation():
    await check_sandbox_provider(LOCAL_SANDBOX, {"isolation": "none"})


async def test_the_local_filesystem_under_a_root_that_is_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    await check_filesystem_provider(LOCAL_FILESYSTEM, {"base_path": str(tmp_path / "link")})


async def test_fsspec_on_s3_and_on_a_store_with_folders(s3, tmp_path):
    await check_filesystem_provider(FSSPEC_FILESYSTEM, s3)
    await check_filesystem_provider(FSSPEC_FILESYSTEM, {"url": f"file://{tmp_path}/store"})


async def test_e2b(e2b):
    await check_sandbox_provider(e2b_sandbox_provider)
    assert not e2b


def test_an_expired_e2b_sandbox_is_replaced_and_seeded_again(e2b, project):
    project.write(
        agent(extra="workspace=Workspace(sandbox={'provider': 'e2b'})"),
        {
            "agents/main/workspace/seed": "sown",
            "mastra.toml": project.settings
            + '[editor]\nsandboxes = ["mastrad.e2b:e2b_sandbox_provider"]',
        },
    )
    daemon = project.serve()
    for _ in range(2):
        e2b.clear()
        assert daemon.call("workspaces.exec", agent="main", command="cat seed")["stdout"] == "sown"
    assert daemon.stop() == 0 and not e2b


async def test_the_provider_in_the_docs():
    page = (ROOT / "docs/write-a-provider.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], module := {})
    await check_sandbox_provider(module["folder_provider"])
    with pytest.raises(MastradError, match=r"config\.shell"):
        await check_sandbox_provider(module["folder_provider"], {"shell": 1})


async def test_files_through_execute_keep_links_and_modes_and_stay_inside(tmp_path):
    page = (ROOT / "docs/write-a-provider.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], module := {})
    config = Config(folder=(root := tmp_path / "root"))
    config["shell"] = "/bin/sh"
    files = ShellFilesystem(module["FolderSandbox"](config))
    (tmp_path / "outside").write_text("private")
    (root / "real").touch(mode=0o600)
    (root / "link").symlink_to("real")
    (root / "out").symlink_to(tmp_path)

    await files.write("link", b"new")
    assert ((root / "real").read_text(), (root / "real").stat().st_mode & 0o777) == ("new", 0o600)
    with pytest.raises(PermissionError):
        await files.read("out/outside", 100)
    with pytest.raises(PermissionError):
        await files.write("out/new/file", b"")
    await files.delete("out", recursive=True)
    assert (tmp_path / "outside").exists() and not (root / "out").is_symlink()
