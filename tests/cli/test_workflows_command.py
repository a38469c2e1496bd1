"""`mastrad workflows`, on a run whose step was cut short by a crash."""

from argparse import Namespace

import pytest

from mastrad.cli.turn import SUSPENDED, report_outcome
from mastrad.core.results import RunResult, Waiting
from tests.support.project import eventually

CHARGE = '''
import pathlib, threading

CHARGES = pathlib.Path(__file__).parents[1] / "charges"

def charge_card() -> str:
    with CHARGES.open("a") as file:
        file.write("x")
    if CHARGES.read_text() == "x":
        threading.Event().wait()
    return "charged"

async def charge(ctx, input: None = None) -> str:
    """Charges a card."""
    return await ctx.step(charge_card)
'''


def crash_in_a_step(project):
    """Leaves the detached run `r` for the next daemon to recover."""
    daemon = project.write({"workflows/charge.py": CHARGE, "charges": ""}).serve()
    daemon.call("workflows.run", workflow="charge", run_id="r", detach=True)
    eventually((project.root / "charges").read_text)
    daemon.kill()


@pytest.mark.parametrize(
    "answer, output, charges", [("--repeat", "charged", "xx"), ('"by hand"', "by hand", "x")]
)
def test_it_repeats_the_step_or_gives_its_result(project, answer, output, charges):
    crash_in_a_step(project)
    daemon = project.serve()
    eventually(lambda: daemon.call("runs.get", run_id="r")["status"] == "suspended")
    assert "Give either the `value`" in project.cli("workflows", "resume", "r").stderr
    done = project.cli("workflows", "resume", "r", answer)
    assert done.returncode == 0 and output in done.stdout
    assert (project.root / "charges").read_text() == charges


def test_it_refuses_a_value_together_with_repeat(project):
    done = project.cli("workflows", "resume", "r", "1", "--repeat")
    assert done.returncode == 1 and "in place of a value" in done.stderr


def test_it_says_that_the_step_may_have_had_its_effect(capsys):
    waiting = Waiting("0", interrupted=True, name="charge_card")
    args = Namespace(project=None, socket=None, state_dir=None)
    assert report_outcome(RunResult("r", "suspended", waiting=(waiting,)), args) == SUSPENDED
    said = capsys.readouterr().err
    assert "charge_card was cut short, and may have had its effect" in said
    assert "  mastrad workflows resume r --step 0 --repeat\n" in said
