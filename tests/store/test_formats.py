"""Each released format opens whole. scripts/make_format_fixture.py makes the archives."""

import collections
import contextlib
import tarfile

import msgpack
import pytest

from scripts.make_format_fixture import FORMATS, ask, install, take_turn
from tests.support.project import eventually, open_database


@pytest.fixture(params=sorted(FORMATS.glob("*.tar.xz")), ids=lambda path: path.name.split(".")[0])
def expected(request, project, provider):
    """Unpack an archive into the project, and return what its release made of it."""
    with tarfile.open(request.param) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    install(files, project, provider)
    return msgpack.unpackb(files["expected.msgpack"])


@pytest.fixture
def daemon(project, expected):
    return project.serve()


@pytest.fixture
def new_effects(project, expected):
    """Return a function that lists the effects since the archive was made. None may be a repeat."""
    old = len((path := project.root / "effects").read_text().split())

    def new():
        counts = collections.Counter(tags := path.read_text().split())
        assert [tag for tag, count in counts.items() if count > 1] == []
        return tags[old:]

    return new


def known_part(value, old):
    """Drop the keys that the release did not have."""
    if isinstance(value, dict) and isinstance(old, dict):
        return {key: known_part(item, old[key]) for key, item in value.items() if key in old}
    if isinstance(value, list) and isinstance(old, list) and len(value) == len(old):
        return list(map(known_part, value, old, strict=False))
    return value


def test_the_methods_answer_as_the_release_did(project, expected):
    for _ in "as it is migrated", "once it has been":
        daemon = project.serve()
        for method, params, old in expected["answers"]:
            assert known_part(ask(daemon, method, params), old) == old, (method, params)
        assert daemon.stop() == 0
    with contextlib.closing(open_database(project.root)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []


@pytest.mark.parametrize(
    ("method", "params", "key"),
    [("threads.messages", {"thread": "chat"}, "messages"), ("threads.list", {}, "threads")],
)
def test_cursors_lead_through_the_old_rows(daemon, method, params, key):
    pages = [daemon.call(method, limit=2, **params)]
    while cursor := pages[-1]["cursor"]:
        pages.append(daemon.call(method, limit=2, cursor=cursor, **params))
    paged, whole = (
        [item for page in pages for item in page[key]],
        daemon.call(method, **params)[key],
    )
    identity = "thread" if key == "threads" else "content"
    assert len(pages) > 2 and [x[identity] for x in paged] == [x[identity] for x in whole]


def test_the_next_turn_has_the_same_history_summary_notes_and_recall(daemon, provider, expected):
    for params, old in expected["turns"]:
        assert take_turn(daemon, provider, params) == old, params
    _, summarised, recalled, others, _ = (str(old) for _, old in expected["turns"])
    assert "They counted." in summarised and "0 filler" not in summarised
    assert all(fact in recalled for fact in ("Émile", "green bicycle", "Name: Ada"))
    assert "secret" not in recalled and "secret" in others and "Émile" not in others


def test_a_deleted_thread_leaves_the_old_recall_index(daemon, provider, expected):
    daemon.call("threads.delete", thread="chat")
    prompt = str(take_turn(daemon, provider, expected["turns"][2][0]))
    assert "green bicycle" in prompt and "Émile" not in prompt


def test_runs_that_waited_for_an_approval_go_on(daemon, new_effects):
    texts = {
        each["run_id"]: daemon.call(
            "approvals.answer", approval_id=each["approval_id"], approve=True
        )["text"]
        for each in daemon.call("approvals.list")
    }
    assert texts == {
        "approval": "beside approval@3",  # from the run's context
        "kid-approval": "kid-approval",
        "stored-approval": "stored-approval",
        "half": "half-1 half-2",
    }
    assert {"approval", "kid-approval", "stored-approval", "half-2"} <= {*new_effects()}
    assert daemon.call("approvals.list") == []


def test_a_workflow_that_waited_for_a_value_goes_on(daemon, new_effects):
    result = daemon.call("workflows.resume", run_id="forms", value=7)
    tags = "lambda plain-default nested-code partial closure-x-2-3 map-1 map-2 item-0 item-1"
    tags += " left right asked caught inner"
    assert (result["error"], result["object"]) == (None, [1.5, *tags.split(), 7, "last"])
    assert "last" in new_effects()


def test_what_fell_due_meanwhile_happens_and_the_rest_sleeps_on(daemon, new_effects):
    assert daemon.wait_for("nap-due", "completed")["object"] == ["nap-due-1", "nap-due-2"]
    eventually(lambda: daemon.call("runs.list", agent="clock")[0]["text"] == "Missed")
    assert [run["text"] for run in daemon.call("runs.list", agent="clock")].count("Paused") == 1
    assert daemon.call("runs.get", run_id="nap-long")["status"] == "suspended"
    assert daemon.call("runs.cancel", run_id="nap-long")["status"] == "cancelled"
    assert "nap-long-2" not in new_effects()


def test_agents_runs_that_were_cut_go_on(daemon, provider, new_effects):
    for run_id in "killed", "drained":
        assert "effect is unknown" in daemon.wait_for(run_id, "completed")["text"]
    assert daemon.wait_for("queued", "completed")["text"] == "Queued"
    (sent,) = (r["messages"] for r in provider.requests if r["messages"][-1]["content"] == "Queued")
    assert [m["role"] for m in sent[1:]] == ["user", "assistant", "tool", "assistant", "user"]
    daemon.wait_for("attached", "interrupted")
    assert "effect is unknown" in daemon.call("runs.resume", run_id="attached")["text"]
    assert {"killed", "drained", "attached"}.isdisjoint(new_effects())


@pytest.mark.parametrize("run_id", ["killed-flow", "drained-flow"])
def test_a_workflow_that_was_cut_in_a_step_waits_on_that_step(daemon, new_effects, run_id):
    result = daemon.wait_for(run_id, "suspended")
    assert [(each["name"], each["interrupted"]) for each in result["waiting"]] == [("hang", True)]
    result = daemon.call("workflows.resume", run_id=run_id, value="given")
    assert result["object"] == [f"{run_id}-1", "given", f"{run_id}-3"]
    assert f"{run_id}-3" in new_effects()
