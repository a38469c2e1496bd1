from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastrad.core.convert import Invalid
from mastrad.schedules.cron import Cron

ZONES = ["UTC", "Europe/Paris", "America/Santiago", "Australia/Adelaide", "Asia/Kathmandu"]
CHANGES = ["2027-03-28", "2027-10-31", "2027-04-04", "2027-09-05", "2027-10-03"]


def times(cron, start, count):
    moment = start.timestamp()
    return [moment := cron.after(moment) for _ in range(count)]


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "03-27T12:00Z", ["28 03:00:00 CEST", "29 02:30:00 CEST"]),
        ("0,30 2 * * *", "03-27T12:00Z", ["28 03:00:00 CEST", "29 02:00:00 CEST"]),
        ("15 30 2 * * *", "03-27T12:00Z", ["28 03:00:15 CEST", "29 02:30:15 CEST"]),
        ("30 2 * * *", "10-30T12:00Z", ["31 02:30:00 CEST", "01 02:30:00 CET"]),
        ("15 30 2 * * *", "10-30T12:00Z", ["31 02:30:15 CEST", "01 02:30:15 CET"]),
        ("30 2 * * *", "10-31T01:15Z", ["01 02:30:00 CET"]),  # from inside the repeated hour
        ("30 * * * *", "10-31T00:00Z", ["31 02:30:00 CEST", "31 02:30:00 CET"]),
        ("30 * * * *", "03-28T00:00Z", ["28 01:30:00 CET", "28 03:30:00 CEST"]),
        ("@Daily  # at midnight", "01-01T12:00Z", ["02 00:00:00 CET"]),
        ("0 9 * * fri#2", "01-01T12:00Z", ["08 09:00:00 CET", "12 09:00:00 CET"]),
    ],
)
def test_due_times_in_paris(expression, start, expected):
    cron = Cron.of(expression, "Europe/Paris")
    found = times(cron, datetime.fromisoformat(f"2027-{start}"), len(expected))
    assert [f"{cron.local(each):%d %T %Z}" for each in found] == expected


@given(
    st.sampled_from(ZONES),
    st.sampled_from(CHANGES),
    st.sampled_from(["", "10 ", "*/20 "]),
    st.sampled_from(["0", "15,45", "*/20"]),
    st.sampled_from(["0", "2", "1-3", "23", "*"]),
    st.floats(0, 1, exclude_max=True),
)
def test_the_next_time_is_the_same_from_wherever_it_is_asked(zone, day, second, minute, hour, part):
    cron = Cron.of(f"{second}{minute} {hour} * * *", zone)
    moment = (datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1)).timestamp()
    end = moment + 2 * 86400
    while moment < end:
        due = cron.after(moment)
        assert moment < due == cron.after(moment + int((due - moment) * part))
        moment = due


@given(st.lists(st.text("0123456789*/,-#LW?", min_size=1, max_size=3), min_size=4, max_size=7))
def test_any_expression_is_due_some_time_or_is_refused(fields):
    try:
        assert 0 < Cron.of(" ".join(fields), "UTC").after(0) < 2**32
    except Invalid as invalid:
        assert invalid.details["faults"][0]["path"] == "cron"
