"""Faults in the store, the clock and the project: each costs no more than it must."""

import contextlib
import os
import re
import resource
import shutil
import socket
import tempfile
import threading
import time

import msgpack
import pytest

from mastrad import Client, MastradError
from tests.support.project import agent, eventually, open_database, shifted_clock
from tests.support.provider import Gate, call, order, says

YEAR = 365 * 86400
EVERY_SECOND = "---\ncron: '* * * * * *'\nagent: other\n---\nTick"


def failure_of(connection):
    """Return the code and message of a refused request, or of a run that failed."""
    try:
        result = connection.result()
    except MastradError as error:
        return error.code, error.message
    assert result["status"] == "failed", str(result)[:500]
    return result["error"]["code"], result["error"]["message"]


def test_a_lone_surrogate_in_an_error_harms_no_other_work(project, provider):
    raises = "def default(): raise ValueError('bad \\ud800 text')"
    schedule = """
        from mastrad import Schedule
        def prompt(due): raise ValueError("bad \\ud800 text")
        default = Schedule(cron="* * * * * *", agent="other", prompt=prompt)
    """
    project.write(agent("odd", model="'fake/main'", tools={"fail": raises}))
    daemon = project.write(
        {"schedules/odd.py": schedule, "agents/odd/scorers/s.py": raises}
    ).serve()
    assert "bad" in eventually(lambda: daemon.call("schedules.list")[0]["error"])
    assert "bad" in daemon.run("odd", order("fail")).text
    assert "bad" in eventually(lambda: daemon.call("scores.list"))[0]["error"]
    assert daemon.run("main", "Hi").text == "Hi"
    assert daemon.actor("store")["restarts"] == 0


@pytest.mark.parametrize("large", ["input", "reply"])
def test_a_write_that_cannot_fit_fails_its_run_alone(project, provider, large):
    daemon, text = project.serve(), "x" * 6 * 2**20
    provider.script([gate := Gate(), *says("Beside")])
    daemon.run("main", "Hi", run_id="beside", detach=True)
    assert gate.reached.wait(20)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4 * 2**20, resource.RLIM_INFINITY))
    if large == "reply":
        provider.script(says(*[text[: 2**16]] * 96))
    client = daemon.begin("agents.run", agent="main", input=text if large == "input" else "Hi")
    assert failure_of(client)[0] == "store_unavailable"
    gate.opened.set()
    assert daemon.run("main", "Small").text == "Small"
    assert daemon.wait_for("beside", "completed")["text"] == "Beside"
    eventually(lambda: not daemon.call("runs.list", status="running"))


def test_a_long_write_lock_delays_runs_and_fails_none(project, effects):
    daemon = project.serve()
    daemon.run("main", order("hang", tag="detached"), run_id="detached", detach=True)
    daemon.call("workflows.run", workflow="cut", input="step", run_id="flow", detach=True)
    attached = daemon.begin("agents.run", agent="main", input=order("hang", tag="attached"))
    effects.wait_for("detached", "flow", "attached")
    with contextlib.closing(open_database(project.root)) as database:
        database.execute("BEGIN IMMEDIATE")
        effects.release()
        new = daemon.begin("agents.run", agent="main", input=order("act", tag="new"), thread="t")
        time.sleep(12)  # the fault itself: over twice as long as SQLite waits for a lock
        assert "new" not in effects.all()
    assert (attached.result()["text"], new.result()["text"]) == ("attached", "new")
    assert daemon.wait_for("detached", "completed")["text"] == "detached"
    assert daemon.wait_for("flow", "completed")["object"] == "flow"
    assert sorted(effects.all()) == ["attached", "detached", "flow", "flow-before", "new"]


def test_unknown_fields_in_stored_entries_and_results_are_ignored(project, provider):
    def extend(blob):
        stored = msgpack.unpackb(blob)
        parts = [stored.get("usage"), *stored.get("calls", ()), *stored.get("approvals", ())]
        for part in stored, *filter(None, parts):
            part["from_the_future"] = [1]
        return msgpack.packb(stored)

    daemon = project.serve()
    done = daemon.run("main", order("act", tag="done"), thread="t")
    (approval,) = daemon.run("main", order("pay", tag="paid")).approvals
    messages = daemon.call("threads.messages", thread="t")
    daemon.stop()
    with contextlib.closing(open_database(project.root)) as database:
        database.create_function("extend", 1, extend)
        assert database.execute("UPDATE journal SET body = extend(body)").rowcount
        assert database.execute("UPDATE runs SET result = extend(result)").rowcount == 2

    daemon = project.serve()
    assert daemon.call("threads.messages", thread="t") == messages
    assert daemon.run("main", "Again", thread="t", run_id=done.run_id) == done
    assert daemon.run("main", "Next", thread="t").text == "Next"
    assert len(provider.requests[-1]["messages"]) == 6
    answered = daemon.call("approvals.answer", approval_id=approval.approval_id, approve=True)
    assert answered["text"] == "paid"


def test_a_client_ignores_unknown_fields_in_a_result():
    result = {"run_id": "r", "status": "completed", "text": "Hi", "new": 1, "usage": {"new": 1}}

    def newer_daemon():
        with listener.accept()[0] as connection:
            connection.recv(2**16)
            connection.sendall(msgpack.packb([1, 1, None, result]))

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/socket")
        listener.listen()
        threading.Thread(target=newer_daemon, daemon=True).start()
        with Client(socket=path) as client:
            assert client.run("main", "Hi").text == "Hi"


def test_a_database_that_was_emptied_is_not_begun_afresh(project):
    assert project.cli("run", "main", "Hi").returncode == 0
    os.truncate(path := project.root / ".mastra/mastra.db", 0)
    done = project.cli("run", "main", "Hi")
    assert done.returncode != 0 and re.search("empty|0 bytes", done.stderr), done
    assert path.stat().st_size == 0


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda state: os.truncate(state / "mastra.db", 0), "empty|0 bytes|truncated"),
        (shutil.rmtree, "deleted|removed|gone|missing"),
    ],
    ids=["emptied", "deleted"],
)
def test_a_daemon_whose_database_is_lost_refuses_runs_and_is_not_ready(project, harm, cause):
    daemon = project.serve()
    daemon.run("main", "Hi")
    connection = daemon.connect()  # the socket's file may go too
    harm(project.root / ".mastra")
    connection.send(1, "agents.run", agent="main", input="Hi")
    code, message = failure_of(connection)
    assert code == "store_unavailable" and re.search(cause, message), message
    connection.send(2, "daemon.status")
    status = connection.result()
    assert status["ready"] is False and "store" in str(status["not_ready"])


def test_a_sound_daemon_is_ready(project):
    status = project.serve().call("daemon.status")
    assert status["ready"] is True and not status["not_ready"]


def test_a_stored_agent_that_another_process_saves_is_served(project, provider):
    def instructions():
        assert daemon.run("new", "Hi").text == "Hi"
        return provider.requests[-1]["messages"][0]["content"]

    daemon, worker = project.serve(), project.worker()
    worker.call("editor.agents.create", id="new", model="fake/main", instructions="One.")
    assert instructions() == "One."
    worker.call("editor.agents.update", id="new", instructions="Two.")
    eventually(lambda: instructions() == "Two.")
    worker.call("editor.agents.delete", id="new")
    eventually(lambda: "new" not in [each["id"] for each in daemon.call("agents.list")])


def test_deleting_a_stored_agent_ends_its_run_that_waits_for_an_approval(project, effects):
    daemon = project.serve()
    fields = {"model": "fake/main", "instructions": "Obey.", "tools": ["pay"]}
    daemon.call("editor.agents.create", id="new", **fields)
    (approval,) = daemon.run("new", order("pay", tag="paid"), run_id="r").approvals
    daemon.call("editor.agents.delete", id="new")
    eventually(lambda: not daemon.call("approvals.list"))
    ended = daemon.call("runs.get", run_id="r")
    assert ended["status"] in ("failed", "cancelled")
    assert daemon.call("approvals.answer", approval_id=approval.approval_id, approve=True) == ended
    assert effects.all() == []


@pytest.mark.parametrize("first", ["completed", "running"])
def test_a_run_id_is_refused_to_another_agent(project, provider, first):
    daemon = project.serve()
    provider.script("Done" if first == "completed" else [Gate()])
    daemon.run("main", "Hi", run_id="r", detach=True)
    daemon.wait_for("r", first)
    for method, params in [
        ("agents.run", {"agent": "other", "input": "Hi"}),
        ("workflows.run", {"workflow": "ask"}),
    ]:
        with pytest.raises(MastradError) as caught:
            daemon.call(method, run_id="r", detach=True, **params)
        assert caught.value.code == "run_id_taken"


def test_a_step_that_closes_over_the_time_resumes(project, effects):
    daemon = project.serve()
    daemon.call("workflows.run", workflow="timed", run_id="r")
    result = daemon.call("workflows.resume", run_id="r", value="Done")
    assert (result["error"], result["object"], effects.all()) == (None, "Done", ["timed"])


def test_scores_that_were_pending_at_a_crash_are_given(project, effects):
    scorer = "from mastra import hang\ndef slow(output): return bool(hang(output))"
    project.write(agent("scored"), {"agents/scored/scorers/slow.py": scorer})
    daemon = project.serve()
    run_ids = [daemon.run("scored", "Hi").run_id for _ in range(50)]
    effects.wait_for("Hi")
    daemon.kill()
    effects.release()
    daemon = project.serve()
    eventually(lambda: len(daemon.call("scores.list")) >= 50)
    scores = sorted((each["run_id"], each["score"]) for each in daemon.call("scores.list"))
    assert scores == [(run_id, 1) for run_id in sorted(run_ids)]


@pytest.mark.parametrize("status", ["running", "interrupted", "cancelled"])
def test_an_unfinished_run_shows_what_it_has_spent(project, provider, effects, status):
    provider.script(call("agent-a", prompt="Go"), call("hang", tag="slow"))
    daemon = project.serve()
    client = daemon.begin("agents.run", agent="main", input="Hi", run_id="r")
    effects.wait_for("slow")
    if status != "running":
        daemon.kill()
        daemon = project.serve()
    if status == "cancelled":
        daemon.call("runs.cancel", run_id="r")
    for result in daemon.wait_for("r", status), *daemon.call("runs.list"):
        assert (result["usage"]["input_tokens"], result["usage"]["output_tokens"]) == (30, 15)
    client.close()


def test_one_start_with_the_clock_a_year_ahead_deletes_no_fresh_run(project, effects, tmp_path):
    daemon = project.serve()
    first = daemon.run("main", order("act", tag="paid"), run_id="r")
    daemon.stop()
    daemon = project.serve(env=shifted_clock(tmp_path / "clock", YEAR))
    daemon.run("main", "Hi")
    daemon.stop()
    assert project.serve().run("main", order("act", tag="paid"), run_id="r") == first
    assert effects.all() == ["paid"]


def test_one_start_with_the_clock_a_year_ahead_stops_no_schedule(project, tmp_path):
    def wait_for_a_fire(daemon):
        before = daemon.call("schedules.list")[0]["last_run_id"]
        eventually(lambda: daemon.call("schedules.list")[0]["last_run_id"] != before)
        daemon.stop()

    project.write({"schedules/tick.md": EVERY_SECOND})
    wait_for_a_fire(project.serve())
    wait_for_a_fire(project.serve(env=shifted_clock(tmp_path / "clock", YEAR)))
    wait_for_a_fire(project.serve())


def test_a_value_for_an_interrupted_run_is_refused_rather_than_dropped(project, effects):
    daemon = project.serve()
    client = daemon.begin("workflows.run", workflow="both", run_id="r", stream=True)
    step = client.event(type="tool-call", tool="suspend")["call_id"]
    effects.wait_for("slow")
    eventually(lambda: "suspend" in str(daemon.call("runs.trace", run_id="r")))  # it is stored
    daemon.kill()
    effects.release()
    daemon = project.serve()
    with pytest.raises(MastradError, match="waits for no value"):
        daemon.call("workflows.resume", run_id="r", step=step, value="yes")
    assert daemon.call("runs.resume", run_id="r")["status"] == "suspended"
    assert daemon.call("workflows.resume", run_id="r", value="yes")["object"] == ["yes", "slow"]
