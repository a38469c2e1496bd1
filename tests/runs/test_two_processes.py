"""Processes that share a database act on each other's runs as they do on their own."""

import collections
import concurrent.futures
import json

import pytest

from tests.support.project import eventually
from tests.support.provider import Gate, call, delta, order, orders, says

REPEATABLE = [
    "idempotent",
    "retries",
    "map-idempotent",
    "map-retries",
    "parallel-idempotent",
    "parallel-retries",
    "nested",
]


@pytest.fixture(params=["daemon", "library"])
def pair(request, project):
    """Start both kinds of process. The first, which the param names, is to own the run."""
    both = project.serve(), project.worker()
    return both if request.param == "daemon" else both[::-1]


def text_of(events, agent="main"):
    return "".join(e["text"] for e in events if (e["type"], e["agent"]) == ("text-delta", agent))


def test_a_cancel_stops_the_work_and_answers_the_runs_own_client(pair, provider):
    owner, other = pair
    provider.script([gate := Gate()])
    client = owner.begin("agents.run", agent="main", input="Hi", run_id="r")
    assert gate.reached.wait(20)
    eventually(lambda: other.call("runs.list"))
    result = other.call("runs.cancel", run_id="r")
    assert result["status"] == "cancelled" and client.result() == result
    assert gate.hung_up.wait(20)


def test_a_watcher_gets_deltas_while_the_reply_still_streams(pair, provider):
    owner, other = pair
    first, second = Gate(), Gate()
    provider.script([delta(content="a"), first, delta(content="b"), second, *says("c")])
    owner.run("main", "Hi", run_id="r", detach=True)
    assert first.reached.wait(20)
    watcher = other.begin("runs.attach", run_id="r")
    for gate, letter in (first, "a"), (second, "b"):
        assert watcher.event(type="text-delta")["text"] == letter
        gate.opened.set()
    assert watcher.result()["text"] == text_of(watcher.events) == "abc"
    seqs = [event["seq"] for event in watcher.events]
    assert seqs == sorted(set(seqs)) and watcher.events[-1]["type"] == "finish"


def test_a_watcher_gets_all_the_text_of_parallel_sub_agents(pair, provider):
    owner, other = pair
    provider.script([delta(content="slow "), slow := Gate(), *says("end")], model="a")
    provider.script([quick := Gate(), *says("quick")], model="b")
    prompt = orders(("agent-a", {"prompt": "Go"}), ("agent-b", {"prompt": "Go"}))
    owner.run("main", prompt, run_id="r", detach=True)
    local, remote = (each.begin("runs.attach", run_id="r") for each in pair)
    local.event(type="text-delta", agent="main/a")
    quick.opened.set()
    remote.event(type="tool-result", tool="agent-b")
    slow.opened.set()
    assert remote.result() == local.result() == other.call("runs.get", run_id="r")
    texts = [text_of(remote.events, agent) for agent in ("main/a", "main/b", "main")]
    assert texts == ["slow end", "quick", "slow end quick"]


def test_an_approval_that_both_answer_at_once_is_acted_on_once(pair, effects):
    (approval,) = pair[0].run("main", order("pay", tag="paid")).approvals
    answer = {"approval_id": approval.approval_id, "approve": True}
    clients = [each.begin("approvals.answer", **answer) for each in pair[::-1]]
    assert [client.result()["text"] for client in clients] == ["paid", "paid"]
    assert effects.all() == ["paid"]


def test_an_answer_reaches_a_run_whose_other_calls_still_run(pair, effects):
    owner, other = pair
    prompt = orders(("pay", {"tag": "paid"}), ("hang", {"tag": "slow"}))
    client = owner.begin("agents.run", agent="main", input=prompt, run_id="r", stream=True)
    id = client.event(type="tool-call-approval")["approval_id"]
    effects.wait_for("slow")
    other.begin("runs.attach", run_id="r").event(type="tool-call-approval")
    answer = other.begin("approvals.answer", approval_id=id, approve=True)
    effects.release()
    assert answer.result()["text"] == "paid slow"
    assert sorted(effects.all()) == ["paid", "slow"]


def test_a_workflow_takes_its_value_from_either(pair, effects):
    owner, other = pair
    (waiting,) = owner.call("workflows.run", workflow="ask", run_id="r")["waiting"]
    for server, value in (other, "first"), (owner, "second"):
        result = server.call("workflows.resume", run_id="r", step=waiting["step"], value=value)
        assert result["object"] == ["before", "first", "after"]
    assert effects.all() == ["before", "after"]


@pytest.mark.parametrize(
    ("method", "params"), [("agents.run", {"agent": "main", "input": "Hi"}), ("runs.resume", {})]
)
def test_a_request_for_a_running_run_joins_it(pair, provider, method, params):
    owner, other = pair
    provider.script([gate := Gate(), *says("Once")])
    owner.run("main", "Hi", run_id="r", detach=True)
    joined = other.begin(method, run_id="r", stream=True, **params)
    joined.event(type="start")
    gate.opened.set()
    assert (joined.result()["text"], len(provider.requests)) == ("Once", 1)


def test_turns_from_both_run_in_the_order_of_arrival(pair, provider):
    provider.script([gate := Gate(), *says("a")])
    for server, text in zip(pair * 2, "abcd", strict=True):
        server.run("main", text, thread="t", run_id=text, detach=True)
    gate.opened.set()
    pair[0].wait_for("d", "completed")
    sent = ["".join(m["content"] for m in each["messages"][1:]) for each in provider.requests]
    assert sent == ["a", "aab", "aabbc", "aabbccd"]


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_detached_runs_are_taken_up_with_no_restart(pair, effects, ending):
    owner, other = pair
    owner.run("main", order("hang", tag="once"), thread="t", run_id="cut", detach=True)
    owner.run("main", "Queued", thread="t", run_id="queued", detach=True)
    effects.wait_for("once")
    getattr(owner, ending)()
    assert other.wait_for("queued", "completed")["text"] == "Queued"
    assert "effect is unknown" in other.wait_for("cut", "completed")["text"]
    assert effects.all() == ["once"]


def test_a_watcher_follows_a_detached_run_through_its_owners_death(pair, effects):
    owner, other = pair
    owner.run("main", order("hang", tag="once"), run_id="r", detach=True)
    (watcher := other.begin("runs.attach", run_id="r")).event(type="tool-call")
    effects.wait_for("once")
    owner.kill()
    assert watcher.result()["status"] == "completed"
    assert "effect is unknown" in text_of(watcher.events)


def test_a_dead_processs_attached_run_is_interrupted_until_it_is_resumed(pair, effects):
    owner, other = pair
    client = owner.begin("agents.run", agent="main", input=order("hang", tag="once"), run_id="r")
    effects.wait_for("once")
    owner.kill()
    client.close()
    eventually(lambda: other.call("runs.list", status="interrupted"))
    assert "effect is unknown" in other.call("runs.resume", run_id="r")["text"]
    assert effects.all() == ["once"]


def test_a_process_takes_up_only_the_runs_of_its_own_agents(project, provider):
    fewer = """
        from mastrad import Agent, Mastra
        mastra = Mastra(agents={"other": Agent("fake/main", instructions="Obey.")})
    """
    daemon, worker = project.serve(), project.write({"fewer.py": fewer}).worker("fewer")
    for agent in "main", "other":
        provider.script([gate := Gate()])
        daemon.run(agent, "Hi", run_id=agent, detach=True)
        assert gate.reached.wait(20)
    daemon.kill()
    worker.wait_for("other", "completed")
    assert worker.call("runs.get", run_id="main")["status"] in ("running", "interrupted")
    assert project.serve().wait_for("main", "completed")["text"] == "Hi"


def test_a_one_shot_commands_run_is_cancelled_from_elsewhere(project, provider):
    worker = project.worker()
    provider.script([gate := Gate()])
    with concurrent.futures.ThreadPoolExecutor() as pool:
        command = pool.submit(project.cli, "run", "main", "Hi", "--json")
        assert gate.reached.wait(20)
        (run,) = eventually(lambda: worker.call("runs.list"))
        assert worker.call("runs.cancel", run_id=run["run_id"])["status"] == "cancelled"
    assert json.loads(command.result().stdout)["status"] == "cancelled"


def test_a_one_shot_command_answers_a_library_programs_approval(project, effects):
    worker = project.worker()
    (approval,) = worker.run("main", order("pay", tag="paid"), run_id="r").approvals
    assert project.cli("approvals", "approve", approval.approval_id).stdout == "paid\n"
    assert (worker.call("runs.get", run_id="r")["text"], effects.all()) == ("paid", ["paid"])


def test_a_frozen_process_loses_its_claim_and_then_does_nothing_more(project, provider, effects):
    owner, other = project.worker(), project.serve()
    provider.script([gate := Gate(), *call("act", tag="late")])
    client = owner.begin("agents.run", agent="main", input="Hi", thread="t", run_id="r")
    assert gate.reached.wait(20)
    eventually(lambda: other.call("runs.list"))
    owner.freeze()
    gate.opened.set()  # so the call of a tool is the first thing that it reads on waking

    def stored():
        replay = other.begin("runs.attach", run_id="r")
        return replay.result(), replay.events, other.call("threads.messages", thread="t")

    assert other.call("runs.cancel", run_id="r")["status"] == "cancelled"
    before = stored()
    owner.thaw()
    assert client.result()["status"] == "cancelled"
    assert owner.run("main", "Still serving").text == "Still serving"
    assert owner.stop() == 0
    assert (stored(), effects.all()) == (before, [])


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_step_that_was_cut_runs_again_if_it_may(project, effects, ending):
    daemon = project.serve()
    for form in REPEATABLE:
        daemon.call("workflows.run", workflow="cut", input=form, run_id=form, detach=True)
    effects.wait_for(*REPEATABLE)
    getattr(daemon, ending)()
    effects.release()
    worker = project.worker()
    for form in REPEATABLE:
        assert worker.wait_for(form, "completed")["object"] in (form, [form])
    once = ["nested-inner", *(f"{form}-before" for form in REPEATABLE)]
    assert collections.Counter(effects.all()) == collections.Counter(once + REPEATABLE * 2)


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_any_other_step_that_was_cut_waits_for_a_value_or_a_repeat(project, effects, ending):
    daemon = project.serve()
    for run_id, form in ("given", "step"), ("repeated", "step"), ("map", "map"):
        daemon.call("workflows.run", workflow="cut", input=form, run_id=run_id, detach=True)
    effects.wait_for("given", "repeated", "map-1", "map-2")
    getattr(daemon, ending)()
    effects.release()
    before, daemon = effects.all(), project.serve()
    waiting = {
        id: daemon.wait_for(id, "suspended")["waiting"] for id in ("given", "repeated", "map")
    }
    steps = [(each["name"], each["interrupted"]) for steps in waiting.values() for each in steps]
    assert (steps, effects.all()) == ([("hang", True)] * 4, before)

    def resume(run_id, **params):
        return daemon.call("workflows.resume", run_id=run_id, **params)

    assert resume("given", value="by hand")["object"] == "by hand"
    assert resume("repeated", repeat=True)["object"] == "repeated"
    first, second = sorted(each["step"] for each in waiting["map"])
    assert [each["step"] for each in resume("map", step=first, value="x")["waiting"]] == [second]
    assert resume("map", step=second, repeat=True)["object"] == ["x", "map-2"]
    assert effects.all() == [*before, "repeated", "map-2"]


def test_a_repeat_that_is_cut_too_waits_again(project, effects):
    daemon = project.serve()
    daemon.call("workflows.run", workflow="cut", input="step", run_id="r", detach=True)
    for tries in 1, 2:
        eventually(lambda: effects.all().count("r") == tries)  # noqa: B023
        daemon.kill()
        daemon = project.serve()
        daemon.wait_for("r", "suspended")
        assert effects.all().count("r") == tries
        daemon.call("workflows.resume", run_id="r", repeat=True, detach=True)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("agents.run", {"agent": "main", "input": orders(("keyed", {}), ("keyed", {}))}),
        ("workflows.run", {"workflow": "keys"}),
    ],
    ids=["tool", "step"],
)
def test_an_idempotency_key_is_one_calls_own_on_every_try(project, effects, method, params):
    daemon = project.serve()
    for run_id in "rs":
        daemon.call(method, run_id=run_id, detach=True, **params)
    eventually(lambda: len(effects.all()) == 4 or daemon.call("runs.list", status="completed"))
    daemon.kill()
    effects.release()
    worker = project.worker()
    for run_id in "rs":
        worker.wait_for(run_id, "completed")
    assert list(collections.Counter(effects.all()).values()) == [2] * 4
