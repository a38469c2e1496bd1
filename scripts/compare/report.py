"""The figures as Markdown. Less is better in all of them, and mastrad's come last."""

import os
import platform
import statistics

from scripts.compare.contenders import BASELINE


def report(contenders, results, passes):
    """`results` pairs each row with every contender's figures."""
    titles = [each.title for each in contenders]
    columns = _ratio_columns(titles)
    heads = ["At once", *titles, *(head for head, _, _ in columns)]
    cpu, others, ratios = [], [], []
    for row, measured in results:
        for figure, title in (row.figures or {"cpu_ms": row.title}).items():
            values = [each[figure] for each in measured]
            found = [ratio(values) for _, ratio, _ in columns]
            line = [title, f"{row.width:,}", *map(_number, values), *map(_times, found)]
            (others if row.figures else cpu).append(line)
            ratios += [] if row.figures else [found]
    if ratios:
        blank, by_column = [""] * (len(titles) + 1), list(zip(*ratios, strict=True))
        means = map(statistics.geometric_mean, by_column)
        worst = (pick(each) for (*_, pick), each in zip(columns, by_column, strict=True))
        cpu.append(["Geometric mean", *blank, *map(_times, means)])
        cpu.append(["The worst row", *blank, *map(_times, worst)])
    versions = [[each.title, each.runtime, f"`{each.packages}`"] for each in contenders]
    machine = f"{platform.system()} on {os.cpu_count()} {platform.machine()} cores"
    parts = [
        _table(["CPU for one run, ms", *heads], cpu),
        _table(["Start and memory", *heads], others),
        _table(["Versions", "Runtime", "Packages"], versions),
        f"{machine}. Each figure is the best of {passes}.",
    ]
    return "\n\n".join(filter(None, parts))


def _ratio_columns(titles):
    """Return each ratio's heading, its function of a row's values, and what picks the worst."""
    columns = []
    if peers := len(titles) - 1 - (BASELINE in titles):
        columns.append(("Best peer / mastrad", lambda row: _divide(min(row[:peers]), row[-1]), min))
    if BASELINE in titles:
        columns.append(("mastrad / baseline", lambda row: _divide(row[-1], row[-2]), max))
    return columns


def _divide(a, b):
    return a / b if b > 0 else float("inf")


def _times(ratio):
    return f"{ratio:.2f}x"


def _number(value):
    return f"{value:,.{(value < 10) + (value < 100)}f}"


def _table(head, lines):
    rows = [head, ["---"] * len(head), *lines] if lines else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
