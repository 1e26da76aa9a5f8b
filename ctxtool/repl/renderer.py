"""Show a run's events on a terminal, with the answer as streamed Markdown."""

import re
from collections.abc import Iterator

import msgspec
from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.live import Live
from rich.markdown import ListItem, Markdown
from rich.segment import Segment
from rich.spinner import Spinner
from rich.text import Text

from cortexfs.abi.events import (
    ApprovalRequest,
    Delta,
    Done,
    Error,
    Event,
    Notice,
    ReasoningDelta,
    Said,
    ToolCall,
    ToolResult,
    Usage,
)
from cortexfs.abi.text import escape, one_line
from cortexfs.abi.transcript import describe_call, describe_usage, edit_lines

_RESULT_LINES = 3
_DIFF_LINES = 30
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
# HTML is off, because rich would drop what looks like a tag, such as the <T> of List<T>.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _NumberedItem(ListItem):
    """rich leaves the dot out, so that "1. 2 files" would read as "1 2 files"."""

    def render_number(
        self, console: Console, options: ConsoleOptions, number: int, last_number: int
    ) -> Iterator[Segment]:
        width = len(str(last_number)) + 3
        inner = options.update(width=options.max_width - width)
        for index, line in enumerate(console.render_lines(self.elements, inner, style=self.style)):
            yield Segment(("" if index else f"{number}. ").rjust(width))
            yield from (*line, Segment.line())


class _Markdown(Markdown):
    elements = Markdown.elements | {"list_item_open": _NumberedItem}


def _markdown(text: str) -> Markdown:
    markdown = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = _PARSER.parse(escape(text))
    for token in (inner for outer in markdown.parsed for inner in outer.children or ()):
        token.type = "hardbreak" if token.type == "softbreak" else token.type
        token.content = escape(token.content)  # An entity can spell a control character.
    return markdown


def _complete_length(text: str) -> int:
    """Return the length of the complete blocks at the start of `text`, which cannot change."""
    length = offset = 0
    fence, after_blank = "", False
    for line in text.splitlines(keepends=True):
        if after_blank and not fence and not line[0].isspace():
            length = offset
        if mark := _FENCE.match(line):
            fence = mark[1] if not fence else "" if line.strip().startswith(fence) else fence
        after_blank = not line.strip()
        offset += len(line)
    return length


def diff_line(line: str) -> Text:
    return Text(escape(line), {"+": "green", "-": "red"}.get(line[:1], ""))


class _Tail:
    """The last lines of a growing block. Live cannot redraw lines that have scrolled away."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        lines = console.render_lines(_markdown(self._text), options, pad=False)
        for line in lines[-max(1, console.height - 3) :]:
            yield from line
            yield Segment.line()


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


class RunRenderer:
    """A context manager that shows one run. `Chat` creates one for each run."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._text = ""
        self._typing = ""
        self._body: RenderableType = ""
        self._edit: list[str] = []
        """The diff of the call that is running, which is shown once it has been made."""
        self._usages: list[Usage] = []
        self._live = Live(console=console, transient=True, refresh_per_second=8)

    def __enter__(self) -> "RunRenderer":
        self._wait("thinking")
        self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._typing = ""
        self._flush()
        self._live.stop()

    def _draw(self, body: RenderableType) -> None:
        self._body = body
        typing = Text(f"❯ {escape(self._typing[1 - self._console.width // 2 :])}", no_wrap=True)
        self._live.update(Group(body, typing) if self._typing else body)

    def show_typing(self, text: str) -> None:
        """Show the line that the user is typing, below the output."""
        self._typing = text.replace("\n", " ")
        self._draw(self._body)

    def show_said(self, text: str) -> None:
        """Show that the model has been given a line that the user typed."""
        self._line(f"❯ {text}", "bold")

    def _wait(self, what: str) -> None:
        label = Text(f"{what} (Esc cancels)", "dim", no_wrap=True, overflow="ellipsis")
        self._draw(Spinner("dots", label))

    def _flush(self, length: int | None = None) -> None:
        length = len(self._text) if length is None else length
        whole, self._text = self._text[:length], self._text[length:]
        self._draw(_Tail(self._text))
        if whole.strip():
            self._console.print(_markdown(whole))
            if self._text:
                self._console.print()

    def _line(self, text: str, style: str) -> None:
        self._flush()
        self._console.print(Text(escape(text), style))

    def _call(self, call: ToolCall) -> None:
        self._edit = edit_lines(call.name.replace("_", ".", 1), call.arguments)
        if self._edit and isinstance(call.arguments, dict):
            call = msgspec.structs.replace(call, arguments={"path": call.arguments.get("path")})
        self._line(describe_call(call, 2 * self._console.width), "cyan")

    def _show_edit(self) -> None:
        for line in self._edit[:_DIFF_LINES]:
            self._console.print(diff_line(line), no_wrap=True, overflow="ellipsis")
        if self._edit[_DIFF_LINES:]:
            self._line(f"  ({len(self._edit)} lines in all; /diff shows them)", "dim")

    def _result(self, result: ToolResult) -> None:
        lines = result.content.strip().splitlines() or ["(no output)"]
        # A command's outcome, and the cause of a failure, are usually in the last lines.
        shows_end = result.is_error or result.name in ("shell.exec", "bash")
        shown = lines[-_RESULT_LINES:] if shows_end else lines[:_RESULT_LINES]
        for line in shown:
            width = 1000 if result.is_error else self._console.width - 3
            self._line(f"  {one_line(line, width)}", "red" if result.is_error else "dim")
        if len(lines) > len(shown):
            self._line(f"  ({len(lines)} lines in all)", "dim")

    def _usage(self) -> Usage:
        costs = [usage.cost for usage in self._usages if usage.cost is not None]
        is_partial = any(usage.is_lower_bound or usage.cost is None for usage in self._usages)
        return Usage(
            _total([usage.input_tokens for usage in self._usages]),
            _total([usage.output_tokens for usage in self._usages]),
            sum(usage.cached_tokens or 0 for usage in self._usages),
            cost=sum(costs) if costs else None,
            is_lower_bound=is_partial,
        )

    def show(self, event: Event) -> None:
        match event:
            case Delta():
                self._text += event.text
                self._flush(_complete_length(self._text) if "\n" in self._text else 0)
            case ReasoningDelta() if not self._text:
                self._wait("reasoning")
            case Said():
                self._flush()
                self._wait("thinking")
            case ToolCall():
                self._call(event)
                self._wait(f"running {one_line(event.name, 64)}")
            case ApprovalRequest():
                self._edit = []  # The question shows all of it.
            case ToolResult():
                if not event.is_error:
                    self._show_edit()
                self._result(event)
                self._wait("thinking")
            case Notice():
                self._line(event.text, "yellow")
                self._wait("thinking")
            case Usage():
                self._usages.append(event)
            case Error():
                self._line(event.message, "red")
            case Done():
                notes = ["cancelled"] if event.status == "cancelled" else []
                if any(usage.input_tokens is not None for usage in self._usages):
                    notes.append(describe_usage(self._usage()))
                if notes:
                    self._line(f"[{'; '.join(notes)}]", "dim")

    def pause(self) -> None:
        """Stop drawing, so that the user can be asked a question."""
        self._flush()
        self._live.stop()

    def resume(self) -> None:
        self._live = Live(console=self._console, transient=True, refresh_per_second=8)
        self.__enter__()
