"""One project for a daemon and a library program, whose model does what each prompt orders."""

import attrs
import pytest

from tests.support.project import Project, eventually
from tests.support.provider import obey

CODE = """
    import functools, pathlib, time
    from mastrad import Agent, Mastra, Memory, RunContext, tool

    ROOT = pathlib.Path(__file__).parent

    def act(tag: str) -> str:
        "Has an effect."
        with open(ROOT / "effects", "a") as file:
            file.write(f"{tag}\\n")
        return tag

    def hang(tag: str) -> str:
        "Has an effect, and waits for the file `go`."
        act(tag)
        while not (ROOT / "go").exists():
            time.sleep(0.01)
        return tag

    @tool(require_approval=True)
    def pay(tag: str) -> str:
        "Pays."
        return act(tag)

    @tool(idempotent=True)
    def keyed(ctx: RunContext) -> str:
        "Hangs, with its idempotency key as the effect."
        return hang(ctx.idempotency_key)

    async def ask(ctx, input):
        return [await ctx.step(act, "before"), await ctx.suspend(), await ctx.step(act, "after")]

    async def cut(ctx, form: str):
        tag, safe = ctx.run_id, {"idempotent": True}

        async def outer():
            await ctx.step(act, f"{tag}-inner")
            return await ctx.step(hang, tag, **safe)

        bound = functools.partial(hang, tag)
        forms = {
            "step": lambda: ctx.step(hang, tag),
            "map": lambda: ctx.map(hang, [f"{tag}-1", f"{tag}-2"]),
            "idempotent": lambda: ctx.step(hang, tag, **safe),
            "retries": lambda: ctx.step(hang, tag, retries=1),
            "map-idempotent": lambda: ctx.map(hang, [tag], **safe),
            "map-retries": lambda: ctx.map(hang, [tag], retries=1),
            "parallel-idempotent": lambda: ctx.parallel(bound, **safe),
            "parallel-retries": lambda: ctx.parallel(bound, retries=1),
            "nested": lambda: ctx.step(outer),
        }
        await ctx.step(act, f"{tag}-before")
        return await forms[form]()

    async def keys(ctx, input):
        def twin(_):
            return hang(ctx.idempotency_key)

        return await ctx.map(twin, [0, 0], idempotent=True)

    async def timed(ctx, input):
        t0 = time.time()
        await ctx.step(lambda: act("timed") and time.time() - t0)
        return await ctx.suspend()

    async def both(ctx, input):
        return await ctx.parallel(lambda: ctx.suspend(), lambda: hang("slow"), idempotent=True)

    tools = [act, hang, pay, keyed]
    kids = {k: Agent(f"fake/{k}", description="A kid.", instructions="Obey.") for k in "ab"}
    main = Agent("fake/main", instructions="Obey.", tools=tools, agents=kids, memory=Memory())
    mastra = Mastra(
        agents={"main": main, "other": Agent("fake/main", instructions="Obey.")},
        workflows={"ask": ask, "cut": cut, "keys": keys, "timed": timed, "both": both},
        tools=tools,
    )
"""


@attrs.frozen
class Effects:
    project: Project

    def all(self):
        return (self.project.root / "effects").read_text().splitlines()

    def wait_for(self, *tags):
        eventually(lambda: {*tags} <= {*self.all()})

    def release(self):
        """Let every call of `hang` return, now and from now on."""
        self.project.write({"go": ""})


@pytest.fixture(autouse=True)
def effects(project, provider):
    provider.always(obey)
    settings = f"daemon.drain_timeout = 0\n{project.settings}"
    return Effects(project.write({"mastra.toml": settings, "mastra.py": CODE, "effects": ""}))
