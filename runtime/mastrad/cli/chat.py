"""`chat`: a conversation in the terminal."""

import os
import sys
from argparse import Namespace
from typing import Any

import attrs
from markdown_it import MarkdownIt
from prompt_toolkit import PromptSession
from prompt_toolkit.history import InMemoryHistory
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown

from mastrad.cli import turn
from mastrad.cli.session import session
from mastrad.cli.terminal import DIM, paint, print_error, sanitize
from mastrad.cli.turn import Display
from mastrad.client import Client
from mastrad.core.errors import MastradError, no_memory

RECENT_MESSAGES = 6  # messages of an earlier thread

# rich's own parser takes `List<String>` for HTML, which it then leaves out.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def chat(args: Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        message = "`chat` needs a terminal. In a script, use `run --thread`."
        raise MastradError("no_terminal", message)
    with session(args) as client:
        agent = client.call("agents.get", agent=args.agent)
        if args.thread and not agent["memory"]:
            raise no_memory(args.agent)
        thread = args.thread or (f"chat-{os.urandom(6).hex()}" if agent["memory"] else None)
        conversation = _Conversation(client, args, thread)
        _note(f"{agent['name']}. Ctrl-C stops a turn, and Ctrl-D leaves.")
        if args.thread:
            conversation.resume()
        conversation.loop()
    if thread:
        _note(f"To go on: {turn.command_line(args, 'chat', args.agent, '--thread', thread)}")
    return 0


@attrs.define
class _Conversation:
    _client: Client
    _args: Namespace
    _thread: str | None
    _display: Display = attrs.Factory(lambda: Display(MarkdownText()))
    # Up-arrow reads the thread, not a file of its own, so that deleting the thread erases it too.
    _history: InMemoryHistory = attrs.Factory(InMemoryHistory)
    _messages: list[dict[str, Any]] = attrs.Factory(list)
    """The conversation, for an agent that keeps none."""

    def resume(self) -> None:
        try:
            earlier = self._client.call("threads.export", thread=self._thread)
        except MastradError as error:
            if error.code == "thread_not_found":
                return
            raise
        agent, resource = earlier["agent"], earlier["resource"]
        if self._args.agent != agent or self._args.resource not in (None, resource):
            message = f"thread {self._thread!r} belongs to another agent or resource."
            raise MastradError("thread_forbidden", f"{message} Choose another.")
        self._args.resource, messages = resource, earlier["messages"]
        texts = [m for m in messages if m["role"] != "tool" and type(m["content"]) is str]
        for message in texts:
            if message["role"] == "user":
                self._history.append_string(message["content"])
        for message in texts[-RECENT_MESSAGES:]:
            _note(f"{'> ' * (message['role'] == 'user')}{message['content']}")

        for waiting in self._client.call("approvals.list", thread=self._thread)[:1]:
            stream = self._client.stream_call("runs.attach", run_id=waiting["run_id"], after=2**62)
            turn.report_outcome(turn.follow(self._client, stream, self._display), self._args)

    def loop(self) -> None:
        prompts = PromptSession[str](history=self._history)
        while True:
            try:
                line = prompts.prompt("> ").strip()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            try:
                if line:
                    self._take_turn(line)
            except KeyboardInterrupt:
                _note("\nStopped.")
            except MastradError as error:
                print_error(error.message)

    def _take_turn(self, line: str) -> None:
        messages = [*self._messages, {"role": "user", "content": line}]
        params = turn.run_params(self._args) | {"thread": self._thread}
        stream = self._client.stream(self._args.agent, messages, **params)
        result = turn.follow(self._client, stream, self._display)
        turn.report_outcome(result, self._args)
        if result.text and not self._thread:
            self._messages = [*messages, {"role": "assistant", "content": result.text}]


def _note(text: str) -> None:
    print(paint(text, DIM, sys.stdout))


class MarkdownText(turn.Text):
    """Streams Markdown: finished blocks scroll away, and only the last is redrawn."""

    def __init__(self) -> None:
        self._console = Console(file=sys.stdout)
        self._live: Live | None = None
        self._text = ""

    def write(self, text: str) -> None:
        if not self._live:
            self._live = Live(
                console=self._console,
                get_renderable=lambda: _render(self._text),
                refresh_per_second=15,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._text += sanitize(text)
        if "\n" in text:
            self._print_finished_blocks()

    def end(self) -> None:
        text, self._text = self._text, ""
        if self._live:
            self._live.stop()
            self._live = None
            self._console.print(_render(text))

    def _print_finished_blocks(self) -> None:
        tokens = _PARSER.parse(self._text)
        starts = [token.map[0] for token in tokens if token.map and not token.level]
        lines = self._text.split("\n")
        # The last line may be cut anywhere, and so look like the start of a block that it is not.
        if starts := [start for start in starts[1:] if start < len(lines) - 1]:
            self._text = "\n".join(lines[starts[-1] :])
            self._console.print(_render("\n".join(lines[: starts[-1]])))
            self._console.print()


def _render(text: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False)  # shows each link's target beside its text
    markdown.parsed = _PARSER.parse(text)
    return markdown
