import contextlib
import os
import socket
import stat
from pathlib import Path

import msgpack
import pytest
import trio
from pynvim.msgpack_rpc import socket_session

from mastrad import MastradError, wire
from mastrad.core.counting import MAX_VALUES
from mastrad.daemon import connection
from mastrad.net.buffer import HIGH_WATER
from tests.support.project import Project, agent, eventually
from tests.support.provider import Gate, call, calls, delta, says


def test_a_stock_client_runs_an_agent_and_reads_errors(project):
    daemon = project.write(agent(), agent("main/kid")).serve()
    session = socket_session(daemon.socket)
    session.error_wrapper = lambda error: LookupError(error[1])
    try:
        info = session.request("daemon.info")
        assert info["pid"] == daemon.process.pid
        assert info["methods"]["agents.run"]["params"]["required"] == ["agent", "input"]
        assert session.request("agents.list", {}) == [
            session.request("agents.get", {"agent": "main"})
        ]
        assert session.request("agents.get", {"agent": "main"})["subagents"] == ["kid"]

        result = session.request("agents.run", {"agent": "main", "input": "Hi", "stream": True})
        assert (result["status"], result["text"]) == ("completed", "Hi")
        events = [session.next_message() for _ in range(5)]
        assert {event.name for event in events} == {"run.event"}
        assert events[2].args[0]["text"] == "Hi"
        assert session.request("runs.get", {"run_id": result["run_id"]}) == result
        with pytest.raises(LookupError, match="there is no agent 'nobody'"):
            session.request("agents.run", {"agent": "nobody", "input": "Hi"})
    finally:
        session.close()


def test_a_bad_request_gets_an_error_and_bad_bytes_close_that_connection_only(project):
    daemon = project.write(agent()).serve()
    raw, other = daemon.connect(), daemon.connect()
    for frame, id, code in [
        ([0, 1, "agents.rum", [{}]], 1, "method_not_found"),
        ([0, 2, "agents.run", [{"agent": 1}]], 2, "invalid_params"),
        ([0, 3, "agents.run", [{7: 1}]], 3, "invalid_params"),
        ([0, 4, "agents.run", ["main", "Hi"]], 4, "invalid_request"),
        ([0, 5, "runs.get", [{"run_id": "x"}]], 5, "run_not_found"),
        ("hello", None, "invalid_request"),
    ]:
        raw.send_frame(frame)
        assert (response := raw.response())[1] == id and response[2][0] == code
    raw.socket.sendall(b"\xc1")
    assert (raw.response()[2][0], raw.frame()) == ("undecodable", None)
    other.send_frame([0, 1, b"agents.list", []])
    assert other.response()[3][0]["id"] == "main"


def test_a_frame_past_the_limit_closes_the_connection(project):
    daemon = project.write(agent()).serve()
    with contextlib.suppress(ConnectionError):
        daemon.connect().send(1, "agents.run", agent="main", input="x" * (wire.MAX_FRAME + 2**20))
    eventually(lambda: "32 MiB at most" in daemon.log)
    assert len(daemon.run("main", "x" * 2**23).text) == 2**23


def test_requests_answer_in_any_order_up_to_a_limit(project, provider):
    provider.script([gate := Gate(), *says("Slow")])
    raw = project.write(agent()).serve().connect()
    for id in range(connection.MAX_IN_FLIGHT - 1):
        raw.send(id, "agents.run", agent="main", input="Hi", run_id="one")
    raw.send(-1, "agents.list")
    assert raw.response()[1:3] == [-1, None]
    raw.send(-2, "agents.run", agent="main", input="Hi", run_id="one")
    raw.send(-3, "agents.list")
    assert (response := raw.response())[1] == -3 and response[2][0] == "overloaded"
    gate.opened.set()
    assert raw.response()[3]["text"] == "Slow"


def test_a_client_that_stops_reading_pauses_its_own_run_then_is_closed(project, provider):
    provider.script([delta(content="x" * 2**16)] * 400 + [end := Gate()])
    impatient = "from mastrad.net import buffer\nbuffer.STALL_TIMEOUT = 2\n"
    project.write(agent(), {"mastra.py": f"{impatient}import mastrad\nmastra = mastrad.Mastra()"})
    daemon = project.serve()
    deaf = daemon.connect()
    deaf.send(1, "agents.run", agent="main", input="Hi", stream=True, run_id="deaf")
    eventually(lambda: provider.requests)
    assert daemon.run("main", "Others go on").text == "Others go on"
    eventually(lambda: daemon.call("runs.get", run_id="deaf")["status"] == "cancelled")
    assert len(daemon.call("runs.get", run_id="deaf")["text"]) < 4 * HIGH_WATER
    assert not end.reached.is_set()


def test_a_client_that_only_stops_writing_is_answered(project):
    (raw := project.write(agent()).serve().connect()).send(
        1, "agents.run", agent="main", input="Hi"
    )
    raw.socket.shutdown(socket.SHUT_WR)
    assert (raw.response()[3]["text"], raw.frame()) == ("Hi", None)


def test_a_disconnect_cancels_the_run(project, provider):
    provider.script([gate := Gate()])
    daemon = project.write(agent()).serve()
    (raw := daemon.connect()).send(1, "agents.run", agent="main", input="Hi", run_id="r")
    assert gate.reached.wait(20)
    raw.close()
    assert gate.hung_up.wait(20)
    assert daemon.run("main", "Hi", run_id="r").status == "cancelled"


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts files in /proc")
def test_clients_that_vanish_leave_nothing_behind(project, provider):
    provider.always([delta(content="Hi"), Gate()])
    daemon = project.write(agent()).serve()
    before = daemon.open_files()
    for _ in range(100):
        (raw := daemon.connect()).send(1, "agents.run", agent="main", input="Hi", stream=True)
        raw.frame()
        raw.close()
    eventually(lambda: daemon.open_files() <= before and daemon.call("daemon.status")["runs"] == 0)
    assert daemon.actor("agent:main")["runs"] == 0


def test_the_socket_is_private_at_any_depth(tmp_path, provider):
    deep = Project(tmp_path / ("deep " * 30) / "project", provider).write(agent())
    daemon = deep.serve(umask=0)
    try:
        assert stat.S_IMODE(Path(daemon.socket).stat().st_mode) == 0o600
        assert deep.cli("call", "agents.list").returncode == 0
        assert daemon.stop() == 0 and not os.path.lexists(daemon.socket)
    finally:
        daemon.kill()


def test_cancelling_reaches_through_three_levels_before_it_answers(project, provider):
    waits = """
        import pathlib, trio
        async def wait() -> None:
            "Waits."
            try:
                pathlib.Path(__file__ + ".began").touch()
                await trio.sleep_forever()
            finally:
                pathlib.Path(__file__ + ".held").touch()
                with trio.CancelScope(shield=True):
                    while pathlib.Path(__file__ + ".held").exists():
                        await trio.sleep(0.01)
                pathlib.Path(__file__ + ".ended").touch()
    """
    project.write(agent(), agent("main/mid"), agent("main/mid/low", tools={"wait": waits}))
    provider.script(call("agent-mid", prompt="Go"))
    provider.script(calls(*[("agent-low", {"prompt": "Go"})] * 2), model="mid")
    provider.script(call("wait"), [gate := Gate()], model="low")
    daemon = project.serve()
    (raw := daemon.connect()).send(
        1, "agents.run", agent="main", input="Go", run_id="r", stream=True
    )
    assert gate.reached.wait(20)
    eventually(lambda: any(project.root.rglob("*.began")))

    (other := daemon.connect()).send(1, "runs.cancel", run_id="r")
    [held] = eventually(lambda: list(project.root.rglob("*.held")))
    other.send(2, "agents.list")
    assert other.response()[1] == 2  # the cancel still waits for the tool's clean-up
    held.unlink()
    assert other.response()[3]["status"] == "cancelled"
    assert any(project.root.rglob("*.ended")) and gate.hung_up.wait(20)
    assert not any(actor["runs"] for actor in daemon.call("daemon.status")["children"])
    assert raw.response()[3]["status"] == "cancelled"
    ends = [(event["agent"], event["status"]) for event in raw.events if event["type"] == "finish"]
    assert ends == [(path, "cancelled") for path in (*["main/mid/low"] * 2, "main/mid", "main")]


def test_a_burst_of_connections_waits_for_a_busy_daemon(project):
    daemon = project.write(agent()).serve()
    daemon.freeze()
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            waiting = stack.enter_context(socket.socket(socket.AF_UNIX))
            waiting.setblocking(False)
            assert waiting.connect_ex(str(daemon.socket)) == 0


def test_a_request_of_too_many_values_is_refused_before_they_arrive(project):
    daemon = project.write(agent()).serve()
    for item in [], {}, None, 1, "":
        items = [item] * (MAX_VALUES - 7)
        (raw := daemon.connect()).send(1, "agents.list", a=items[1:])
        assert raw.response()[2][0] == "invalid_params"
        raw.socket.sendall(msgpack.packb([0, 1, "agents.list", [{"a": items}]])[:100])
        code, message, _ = raw.response()[2]
        assert (code, raw.frame()) == ("frame_too_large", None) and "250,000 values" in message
    with pytest.raises(MastradError, match="250,000 values"):
        daemon.call("agents.list", a=[[0] * 1000] * 250)


def test_a_client_reads_a_result_of_more_values_than_a_request_may_have(project, provider):
    many = f'def many() -> list:\n    "Many."\n    return [0] * {MAX_VALUES}'
    provider.script(call("many"), "Done")
    daemon = project.write(agent(tools={"many": many})).serve()
    [event] = [each for each in daemon.client.stream("main", "Hi") if each.type == "tool-result"]
    assert len(event.result) == MAX_VALUES


async def test_a_burst_on_one_connection_takes_turns_with_another(nursery):
    order, done, burst = [], trio.Event(), 1000

    async def dispatch(method, params, sink):
        order.append(method)
        if len(order) > burst:
            done.set()

    with contextlib.ExitStack() as stack:
        ends = []
        for _ in range(2):
            ours, theirs = socket.socketpair()
            ends.append(stack.enter_context(ours))
            stream = trio.SocketStream(trio.socket.from_stdlib_socket(theirs))
            nursery.start_soon(connection.Connection(stream, dispatch).serve)
        ends[0].sendall(wire.request(1, "noisy", {}) * burst)
        while not order:
            await trio.lowlevel.checkpoint()
        ends[1].sendall(wire.request(1, "quiet", {}))
        await done.wait()
    assert order.index("quiet") < 10 * connection.BATCH
