import contextlib
import itertools
import resource
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastrad import MastradError
from mastrad.core.events import ReasoningDelta, TextDelta
from mastrad.runs.events import replay
from mastrad.runs.manager import MAX_RECOVERIES
from tests.support import crashes
from tests.support.project import Daemon, agent, eventually
from tests.support.provider import Gate, call, calls, delta, says

MARK = """
    import mastrad, pathlib, time
    @mastrad.tool(idempotent={idempotent})
    def default() -> str:
        "Leaves a mark, and hangs the first time."
        marks = pathlib.Path(__file__ + ".marks")
        marks.write_text(count := str(int(marks.read_text()) + 1) if marks.exists() else "1")
        time.sleep(1000 * (count == "1"))
        return "marked"
"""


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "text-delta")


def test_a_detached_run_answers_at_once_and_outlives_its_connection(project, provider):
    provider.script([gate := Gate(), *says("Later")])
    daemon = project.write(agent()).serve()
    (raw := daemon.connect()).send(1, "agents.run", agent="main", input="Hi", detach=True)
    started = raw.response()[3]
    assert started["status"] == "running"
    raw.send(2, "runs.attach", run_id=started["run_id"])
    raw.frame()
    raw.close()
    assert gate.reached.wait(20)
    gate.opened.set()
    assert daemon.call("runs.attach", run_id=started["run_id"])["text"] == "Later"


def test_watchers_attach_at_any_point_with_no_gap_or_repeat(project, provider):
    gates = [Gate() for _ in range(4)]
    provider.script(
        [
            delta(reasoning="Hm"),
            delta(content="a"),
            gates[0],
            delta(content="b"),
            gates[1],
            *call("x"),
        ],
        [delta(content="c"), gates[2], delta(content="d"), gates[3], *says("e")],
    )
    daemon = project.write(agent()).serve()
    first = daemon.client.stream("main", "Hi", run_id="r")
    live, watchers = [], []
    for gate, letter in zip(gates, "abcd", strict=True):
        while not text_of(live).endswith(letter):
            live.append(next(first))
        for after in 0, live[-2].seq:
            watchers.append(
                (
                    after,
                    stream := daemon.client.stream_call("runs.attach", run_id="r", after=after),
                    [next(stream)],
                )
            )
        gate.opened.set()
    live += first
    for after in range(len(live) + 1):
        watchers.append(
            (after, daemon.client.stream_call("runs.attach", run_id="r", after=after), [])
        )

    for after, stream, events in watchers:
        events += stream
        assert text_of(events) == text_of(live[after:])
        assert [e for e in events if "delta" not in e.type] == [
            e for e in live[after:] if "delta" not in e.type
        ]
        assert all(a.seq < b.seq for a, b in itertools.pairwise(events))
        assert stream.result == first.result


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([TextDelta, ReasoningDelta, None]))),
    st.data(),
)
def test_a_replay_can_be_left_and_taken_up_at_any_event(kinds, data):
    found = [
        {
            "seq": n,
            "agent": who,
            **({"type": kind.type, "text": f"{n},"} if kind else {"type": "start"}),
        }
        for n, (who, kind) in enumerate(kinds, 1)
    ]
    whole = list(replay(found, 0, len(found)))
    head = whole[: data.draw(st.integers(0, len(whole)))]
    tail = list(replay(found, head[-1]["seq"] if head else 0, len(found)))
    assert head + tail == whole
    assert "".join(e.get("text", "") for e in whole) == "".join(e.get("text", "") for e in found)


@pytest.mark.parametrize("ending", ["kill", "stop"])
@pytest.mark.parametrize("detach", [True, False])
def test_a_run_goes_on_from_its_last_step_and_repeats_only_what_is_safe(
    project, provider, detach, ending
):
    tools = {"once": MARK.format(idempotent=False), "again": MARK.format(idempotent=True)}
    project.write(agent(), agent("main/kid", tools=tools))
    project.write({"mastra.toml": f"daemon.drain_timeout = 0\n{project.settings}"})
    provider.script(call("agent-kid", prompt="Go"))
    provider.script(calls(("once", {}), ("again", {})), model="kid")
    daemon = project.serve()
    (raw := daemon.connect()).send(
        1, "agents.run", agent="main", input="Hi", run_id="r", detach=detach
    )
    eventually(lambda: [f.read_text() for f in project.root.rglob("*.marks")] == ["1", "1"])
    getattr(daemon, ending)()
    raw.close()

    daemon = project.serve()
    if not detach:
        assert daemon.call("runs.get", run_id="r")["status"] == "interrupted"
    result = daemon.call("runs.attach" if detach else "runs.resume", run_id="r")
    assert (result["status"], result["text"], len(provider.requests)) == ("completed", "marked", 4)
    assert "effect is unknown" in provider.results("kid")[0]
    assert {f.name: f.read_text() for f in project.root.rglob("*.marks")} == {
        "once.py.marks": "1",
        "again.py.marks": "2",
    }
    assert daemon.call("runs.resume", run_id="r") == result


def test_a_stream_that_a_crash_cut_is_voided_and_goes_on(project, provider):
    provider.script([delta(content="Lost"), gate := Gate()], "Found")
    daemon = project.write(agent()).serve()
    daemon.run("main", "Hi", run_id="r", detach=True)
    stream = daemon.client.stream_call("runs.attach", run_id="r")
    assert next(event for event in stream if event.type == "text-delta").text == "Lost"
    assert gate.reached.wait(20) and daemon.call("runs.list")  # which commits the step's start
    daemon.process.kill()
    project.serve()
    assert [event.get("text", event.type) for event in stream][:3] == ["start", "retry", "Found"]
    assert (stream.result.text, stream.result.steps) == ("Found", 1)


def test_a_run_that_keeps_killing_the_daemon_is_given_up_and_takes_no_other(project, provider):
    fatal = """
        import mastrad, os, pathlib, time
        @mastrad.tool(idempotent=True)
        def die():
            "Dies."
            while not (cue := pathlib.Path(__file__).parents[3] / "now").exists():
                time.sleep(0.01)
            cue.unlink()
            os._exit(9)
    """
    project.write(agent(tools={"die": fatal}), agent("other"))
    provider.always([gate := Gate(), *says("Innocent")], model="other")
    provider.script([both := Gate(), *call("die")])
    daemon = project.serve()
    daemon.run("main", "Hi", run_id="fatal", detach=True)
    daemon.run("other", "Hi", run_id="innocent", detach=True)
    both.opened.set()
    for deaths in range(MAX_RECOVERIES):
        eventually(lambda: len(provider.asked("other")) > deaths)  # noqa: B023
        project.write({"now": ""})
        assert daemon.process.wait(20) == 9
        project.daemons.append(daemon := Daemon(project.root, "serve", (), {}))
    project.write({"now": ""})
    assert daemon.process.wait(20) == 9
    gate.opened.set()
    daemon = project.serve()
    eventually(lambda: daemon.call("runs.get", run_id="innocent")["text"] == "Innocent")
    assert daemon.call("runs.get", run_id="fatal")["error"]["code"] == "gave_up"


def test_an_approval_survives_a_reload_and_uses_todays_tool(project, provider):
    gated = (
        'import mastrad\n@mastrad.tool(require_approval=True)\ndef t():\n    "T."\n    return "{}"'
    )
    provider.script(call("t"))
    daemon = project.write(agent(tools={"t": gated.format("old")})).serve()
    (approval,) = daemon.run("main", "Hi").approvals
    project.write(agent(tools={"t": gated.format("new")}))
    daemon.call("daemon.reload")
    assert (
        daemon.call("approvals.answer", approval_id=approval.approval_id, approve=True)["text"]
        == "new"
    )


def test_a_disk_that_fills_up_gives_a_clear_error_and_loses_nothing(project):
    def limit(size):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    daemon = project.write(agent()).serve()
    kept = daemon.run("main", "Kept")
    limit(2**20)
    with pytest.raises(MastradError, match="free space") as caught:
        daemon.run("main", "x" * 2**21)
    assert caught.value.code == "store_unavailable"
    assert daemon.run("main", "Hi", run_id=kept.run_id) == kept
    limit(resource.RLIM_INFINITY)
    assert daemon.run("main", "x" * 2**21).status == "completed"
    daemon.stop()
    with contextlib.closing(sqlite3.connect(project.root / ".mastra/mastra.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_damage_that_comes_to_light_stops_all_writing(project):
    daemon = project.write(agent()).serve()
    daemon.run("main", "Hi", run_id="r")
    daemon.stop()
    with contextlib.closing(
        sqlite3.connect(path := project.root / ".mastra/mastra.db")
    ) as database:
        (page,) = database.execute(
            "SELECT rootpage FROM sqlite_schema WHERE name = 'journal'"
        ).fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    before, daemon = path.read_bytes(), project.serve()
    for _ in range(2):
        with pytest.raises(MastradError, match="Restore it from a backup"):
            daemon.run("main", "Hi")
    assert "malformed" in daemon.actor("store")["error"]
    daemon.stop()
    assert path.read_bytes() == before


@pytest.mark.parametrize("number", [1, 2])
def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(project, provider, number):
    tally = crashes.ordeal(project, provider, seed=number, kills=3)
    assert tally["acknowledged"] > 0 and tally["effects"] > 0


def test_a_run_whose_thread_has_moved_on_is_not_resumed(project, provider):
    provider.script([gate := Gate()])
    daemon = project.write(agent(extra="memory=Memory()")).serve()
    daemon.run("main", "Send it", thread="t", run_id="old", detach=True)
    assert gate.reached.wait(20)
    daemon.kill()
    assert project.cli("run", "main", "Try again", "--thread", "t").stdout == "Try again\n"
    assert project.serve().call("runs.resume", run_id="old")["status"] == "cancelled"
    assert len(provider.requests) == 2


def test_detached_turns_that_were_queued_at_a_crash_resume_in_order(project, provider):
    provider.script([gate := Gate()])
    daemon = project.write(agent(extra="memory=Memory()")).serve()
    for text in "abc":
        daemon.run("main", text, thread="t", run_id=text, detach=True)
    assert gate.reached.wait(20)
    daemon.kill()
    assert project.serve().call("runs.attach", run_id="c")["status"] == "completed"
    assert [m["content"] for m in provider.requests[-1]["messages"][1:]] == list("aabbc")
