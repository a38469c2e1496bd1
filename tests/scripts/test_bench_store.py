"""The store's benchmark seeds rows that a daemon takes for its own."""

from scripts import bench_store
from tests.support.project import agent


def test_the_seeded_store_answers_each_listing_and_can_go_on(project, provider):
    project.write(agent(extra="memory=Memory(recall=True)"))
    old = bench_store.seed(project, 0.002)
    daemon = bench_store.start(project, retention_days=0)
    for method, params in bench_store.LISTINGS:
        daemon.call(method, **params)
    assert len(daemon.call("runs.list", before=f"run-{old + 1}", limit=1000)) == old == 100
    approval, _ = daemon.call("approvals.list")
    answer = daemon.call("approvals.answer", approval_id=approval["approval_id"], approve=False)
    assert answer["status"] == "completed"
    said = daemon.call("threads.messages", thread="large")["messages"][0]["content"]
    daemon.run("main", said, thread="new", resource="common")
    assert f"assistant: {said}" in provider.requests[-1]["messages"][-2]["content"]
