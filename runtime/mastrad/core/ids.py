"""Identifiers."""

import hashlib
import os
import random
import string
import time

_ALPHABET = string.ascii_letters + string.digits
_random = random.Random()  # our own, which a tool's `random.seed` cannot repeat


def new_run_id() -> str:
    """Makes an id that sorts by time, so that new rows share the last page of each index."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(8).hex()}"


def new_call_id() -> str:
    """Makes nine letters and digits: the one form that every provider accepts."""
    return "".join(_random.choices(_ALPHABET, k=9))


def idempotency_key(run_id: str, call_id: str) -> str:
    return hashlib.sha256(f"{run_id}\0{call_id}".encode()).hexdigest()[:32]


def approval_id(run_id: str, call_id: str) -> str:
    """Names the run in the id, so that an answer needs no index to find it."""
    return f"{call_id}-{run_id}"


def run_of_approval(approval_id: str) -> str:
    return approval_id.partition("-")[2]
