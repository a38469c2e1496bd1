"""The comparison, less its peers, which tests do not install."""

import subprocess
import sys

import attrs
import pytest

from scripts.compare import model_server
from scripts.compare.contenders import MASTRAD, baseline
from scripts.compare.report import report
from scripts.compare.rows import ROWS

ROW = {row.name: row for row in ROWS}


@pytest.mark.skipif(sys.platform != "linux", reason="the comparison reads /proc")
@pytest.mark.parametrize("name", ["tools5", "delegate", "memory", "cold"])
def test_mastrad_runs_the_rows(name):
    row = ROW[name].shrunk()
    with model_server.running() as url:
        figures = MASTRAD.measure(row.order(url, row.own_runs))
    assert set(figures) == set(row.figures or ["cpu_ms"])


def test_each_ratio_is_against_the_best_peer_of_its_row():
    contenders = [attrs.evolve(MASTRAD, title=title) for title in ("A", "B", "mastrad")]
    results = [
        (ROW["text20"], [{"cpu_ms": ms} for ms in (2, 30, 1)]),
        (ROW["paced"], [{"cpu_ms": ms} for ms in (500, 16, 2)]),
    ]
    lines = report(contenders, results, passes=2).splitlines()
    assert lines[2] == "| 20 deltas | 32 | 2.00 | 30.0 | 1.00 | 2.00x |"
    assert [line.split()[-2] for line in lines[3:6]] == ["8.00x", "4.00x", "2.00x"]


def test_a_baseline_has_a_ratio_of_its_own_and_is_no_peer():
    contenders = [attrs.evolve(MASTRAD, title=title) for title in ("A", "baseline", "mastrad")]
    results = [(ROW["text20"], [{"cpu_ms": ms} for ms in (6, 1, own)]) for own in (2, 0.5)]
    lines = report(contenders, results, passes=2).splitlines()
    ratios = [line.split()[-4::2] for line in lines[2:6]]
    assert ratios == [
        ["3.00x", "2.00x"],
        ["12.00x", "0.50x"],
        ["6.00x", "1.00x"],
        ["3.00x", "2.00x"],
    ]


def test_a_baseline_runs_the_other_checkouts_code(tmp_path, capfd):
    (package := tmp_path / "checkout/runtime/mastrad").mkdir(parents=True)
    (package / "__init__.py").write_text("raise SystemExit('the other checkout')")
    with pytest.raises(subprocess.CalledProcessError):
        baseline(tmp_path / "checkout", tmp_path / "copy").measure({})
    assert "the other checkout" in capfd.readouterr().err
