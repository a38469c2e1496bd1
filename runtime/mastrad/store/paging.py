"""Builds the query for one page of a listing."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

ALL = 2**62


@attrs.frozen
class Page:
    limit: int = ALL
    after: Sequence[float] = ()
    """The sort key of the row that the page follows."""
    offset: int = 0
    oldest_first: bool = False


def where(equal: Mapping[str, object], *conditions: str) -> str:
    """Joins `conditions`, and one for each column in `equal` whose value is not `None`."""
    given = (f"{column} = :{column}" for column, value in equal.items() if value is not None)
    return " AND ".join([*conditions, *given]) or "TRUE"


def select_page(sql: str, key: Sequence[str], page: Page) -> tuple[str, dict[str, Any]]:
    """Adds bounds and an order to `sql`, which ends in a WHERE clause. Returns their values too."""
    after = {f"after_{index}": value for index, value in enumerate(page.after)}
    way, beyond = ("ASC", ">") if page.oldest_first else ("DESC", "<")
    if after:  # the first column is bounded by itself as well, so that its index serves
        sql += f" AND {key[0]} {beyond}= :after_0"
        sql += f" AND ({', '.join(key)}) {beyond} (:{', :'.join(after)})"
    sql += f" ORDER BY {', '.join(f'{column} {way}' for column in key)} LIMIT :limit OFFSET :offset"
    return sql, {**after, "limit": page.limit, "offset": page.offset}
