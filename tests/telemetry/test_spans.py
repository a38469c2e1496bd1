import hypothesis
from hypothesis import strategies as st

from mastrad.core.events import Error, Finish, Retry, Start, StepStart, ToolCall
from mastrad.core.messages import NO_USAGE, Message, Reply, ToolResult, Usage
from mastrad.telemetry.spans import SpanBuilder

DONE, SUSPENDED = Finish("completed", "stop", NO_USAGE), Finish("suspended", None, NO_USAGE)
PATHS = {"": "main", "c": "main/kid", "d": "main/kid/baby"}


def fold(*entries):
    """An entry is the root's, unless it comes paired with a job. The nth happens at time n."""
    opened, closed = [], []
    folding = SpanBuilder(opened.append, closed.append)
    for at, entry in enumerate(entries):
        job, entry = entry if isinstance(entry, tuple) else ("", entry)
        folding.add(job, PATHS[job], at, entry)
    return opened, closed


def told(*entries):
    return [
        (
            "<".join(above.name for above in span.lineage()),
            span.started_at,
            span.ended_at,
            span.status,
        )
        for span in fold(*entries)[0]
    ]


def test_each_attempt_at_a_step_is_a_span():
    assert told(Start(), StepStart(1, "a/x"), Retry("b/y", 0, "Down."), Reply("b/y"), DONE) == [
        ("main", 0, 4, "completed"),
        ("a/x<main", 1, 2, "failed"),
        ("b/y<main", 2, 3, "completed"),
    ]


def test_a_run_that_goes_on_has_a_span_for_each_stretch():
    call, result = ToolCall("c", "agent-kid", {}), ToolResult("c", "agent-kid", "")
    before = Start(), call, ("c", Start()), ("c", ToolCall("t", "pay", {})), ("c", SUSPENDED)
    after = Start(), ("c", Start()), ("c", ToolResult("t", "pay", "")), ("c", DONE), result, DONE
    assert told(*before, object(), *after) == [
        ("main", 0, 4, "paused"),
        ("agent-kid<main", 1, 4, "paused"),
        ("kid<agent-kid<main", 2, 4, "suspended"),
        ("pay<kid<agent-kid<main", 3, 4, "suspended"),
        ("main", 6, 11, "completed"),
        ("agent-kid<main", 7, 10, "completed"),
        ("kid<agent-kid<main", 7, 9, "completed"),
        ("pay<kid<agent-kid<main", 7, 8, "completed"),
    ]


def test_a_repeated_call_is_one_span():
    call = ToolCall("t", "pay", {})
    assert told(Start(), call, call)[1:] == [("pay<main", 1, None, "running")]


def test_a_run_that_was_refused_still_has_a_span():
    [span], _ = fold(Error("actor_failed", "Parked."), Finish("failed", None, NO_USAGE))
    assert (span.status, span.error.code) == ("failed", "actor_failed")


ENTRIES = [
    *(Start(), Message("Hi"), StepStart(1, "a/x"), Retry("a/x", 0, ""), Error("x", ""), object()),
    *(Reply("a/x", usage=Usage(1)), Reply("a/x", finish="interrupted"), DONE, SUSPENDED),
    *(entry(id, "tool", "") for entry in (ToolCall, ToolResult) for id in "cdt"),
]


@hypothesis.given(
    st.lists(st.tuples(st.sampled_from([*PATHS]), st.sampled_from(ENTRIES)), min_size=30)
)
def test_in_any_order_every_span_closes_once_and_before_its_parent(entries):
    opened, closed = fold(Start(), ("c", Start()), *entries, DONE)
    assert sorted(map(id, opened)) == sorted(map(id, closed))
    assert all(closed.index(span) < closed.index(span.parent) for span in closed if span.parent)
