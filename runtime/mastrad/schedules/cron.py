"""When a cron expression is next due, in a time zone."""

import math
import re
import zoneinfo
from datetime import datetime

import attrs
from cronsim import CronSim, CronSimError

from mastrad.core.convert import Invalid
from mastrad.core.errors import suggest

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIX = "Write minute, hour, day, month and weekday, as in `30 9 * * MON-FRI`."


@attrs.frozen
class Cron:
    """cronsim finds the minutes, since it allows for daylight saving only with five fields."""

    expression: str
    zone: zoneinfo.ZoneInfo
    _minutes: str
    _seconds: tuple[int, ...]

    @classmethod
    def of(cls, text: str, timezone: str) -> Cron:
        """Raises `Invalid`."""
        expression = " ".join(re.split(r"\s#", text)[0].split())
        fields = _NICKNAMES.get(expression.lower(), expression).split()
        try:
            seconds = CronSim(" ".join(fields), datetime.min).seconds
        except (CronSimError, ValueError) as error:
            fault = f"{expression[:100]!r} is not a cron expression: {str(error).lower()}"
            raise Invalid([(("cron",), fault, _FIX)]) from None
        cron = cls(expression, _zone(timezone), " ".join(fields[-5:]), tuple(sorted(seconds)))
        if cron.after(datetime.now().timestamp()) == math.inf:
            raise Invalid([(("cron",), f"{expression[:100]!r} is never due", _FIX)])
        return cron

    def after(self, moment: float) -> float:
        """Finds the first due time that is later than `moment`."""
        for minute in CronSim(self._minutes, self.local(moment - 60)):
            start = minute.timestamp()
            for second in self._seconds:
                if start + second > moment:
                    return start + second
        return math.inf

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self.zone)

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"


def _zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        known = zoneinfo.available_timezones()
    hint = suggest(name, known) if known else "This machine has no zones: pip install tzdata."
    if hint.startswith("Choose"):  # among hundreds
        hint = "Name it by its region and city, as in Europe/Paris."
    raise Invalid([(("timezone",), f"there is no time zone {name[:100]!r}", hint)])
