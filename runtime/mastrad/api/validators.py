"""The checks that several methods put on their params."""

from typing import Any

import attrs

MAX_PAGE = 1000

PAGE_SIZE = attrs.validators.and_(attrs.validators.ge(1), attrs.validators.le(MAX_PAGE))
POSITION = attrs.validators.and_(attrs.validators.ge(0), attrs.validators.lt(2**63))  # in SQLite


def not_empty(_: object, __: object, value: Any) -> None:
    if not value:
        raise ValueError("input must not be empty")
