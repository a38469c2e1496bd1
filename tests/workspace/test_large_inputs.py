"""Work that is cut into steps gives the same results, and each limit on it holds."""

import time

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from mastrad import Workspace
from mastrad.workspace import handle, search_tools, shares, text, walk
from tests.support.provider import call


@pytest.fixture
def use(ask, provider, project):
    async def used(files, *turns):
        project.write({f"data/{name}": content for name, content in files.items()})
        source = {"provider": "local", "config": {"base_path": "data"}}
        provider.script(*turns, "Done.")
        _, events = await ask(workspace=Workspace(filesystem=source, scope="shared"))
        return [event.result for event in events if event.type == "tool-result"]

    return used


@given(st.text("ab"), st.text("ab", min_size=1, max_size=4), st.text("ac"), st.integers(1, 5))
def test_replacing_in_steps_is_replacing(data, old, new, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", block)
        steps = list(text.replace(data.encode(), old.encode(), new.encode(), 10**6))
    assert b"".join(piece for _, piece in steps).decode() == data.replace(old, new)
    assert sum(count for count, _ in steps) == data.count(old)


@given(st.text("é\n"), st.integers(1, 5), st.integers(0, 3), st.integers(1, 5))
def test_a_page_is_the_same_however_the_bytes_are_cut(content, first, count, block):
    def page(block):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(text, "BLOCK", block)
            patch.setattr(text, "MAX_RESULT", 6)
            lines = text.page(text.decode(content.encode()), first, count, parameter="offset")
            return [line for line in lines if line is not None]

    assert page(block) == page(10**6)
    if first <= len(lines := list(text.split_lines([content]))):
        assert page(block)[0].startswith(lines[first - 1][:6])


async def test_long_work_lets_others_in_and_owners_take_turns():
    done, everyone = [], shares.Shares()

    async def work(owner, steps):
        await everyone.of(owner).collect(time.sleep(shares.SLICE) for _ in range(steps))
        done.append(owner)

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(work, "noisy", 3)
        nursery.start_soon(work, "quiet", 5)
    assert done[0] == "quiet"


async def test_a_file_of_tiny_lines_is_read_edited_and_searched(use):
    lines = 2**17
    edited, read, found = await use(
        {"f": b"a\n" * lines + b"end"},
        call("edit_file", path="f", old_string="a\na", new_string="b\nc", replace_all=True),
        call("read_file", path="f", offset=lines),
        call("grep", pattern="^end", context_lines=1),
    )
    assert (edited, read) == ("Edited f.", f"{lines}\tc\n{lines + 1}\tend")
    assert found == f"f-{lines}-c\nf:{lines + 1}:end"


async def test_encodings(use):
    reads = (call("read_file", path="f", encoding=e) for e in ("utf-16", "punycode", "hex", "no"))
    read, *refused = await use({"f": "é".encode("utf-16-le")}, *reads)
    assert read == "1\té" and all("not a text encoding" in each for each in refused)


async def test_the_last_ignore_rule_that_matches_counts(use):
    filler = "".join(f"*.ext{n}\nbuild{n}/**/x\n" for n in range(100))
    rules = f"*.log\n{filler}!keep*\nkeep.not\n/top\nd/**/deep\nonly/\n[z-a]\n[\n"
    ignored = ["a.log", "keep.not", "a.ext99", "top", "d/deep", "only/f"]
    files = {".gitignore": rules, **dict.fromkeys([*ignored, "keep.log", "d/top", "d/only"], "")}
    assert await use(files, call("list_files")) == ["d/\nkeep.log\nd/only\nd/top"]


async def test_each_limit_says_what_to_do(use, monkeypatch):
    monkeypatch.setattr(handle, "MAX_ENTRIES", 3)
    files = dict.fromkeys(["big/1", "big/2", "big/3", "big/4", "ok/1", "ok/2", "ok/3"], "")
    cases = {
        "more than 3 entries. Use a command": call("list_files", path="big"),
        "[Skipped big: more than 3 entries. Use a command on it.]\nok/1": call("list_files"),
        "a glob has up to": call("list_files", pattern="*" * (walk.MAX_GLOB + 1)),
        "ok/3": call("list_files", pattern="*" * walk.MAX_GLOB),
        "a pattern has up to": call("grep", pattern="a" * (search_tools.MAX_PATTERN + 1)),
        "repeats are too large": call("grep", pattern=f"a{{{search_tools.MAX_UNROLLED}}}"),
        "Use `+`": call("grep", pattern="((a|b){100}){100}"),
        "no `(?x)`": call("grep", pattern="(?x)a{1 000 000}"),
        "no matches": call("grep", path="ok", pattern=r"\w{8}(-\w{4}){3}-\w{12} \d{4}-\d{2}"),
        "a path has up to": call("mkdir", path="d" * (handle.MAX_PATH + 1)),
    }
    for said, result in zip(cases, await use(files, *cases.values()), strict=True):
        assert said in result
