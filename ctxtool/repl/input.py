"""Read the user's lines, and run the REPL's main loop."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from cortexfs.abi.errors import INTERRUPTED, CtxError, explain
from cortexfs.host.console import input_lines, warn
from ctxtool.repl import slash
from ctxtool.repl.chat import Chat
from ctxtool.repl.keyboard import with_plain_newlines
from ctxtool.repl.mentions import MentionCompleter


class _Pasted(str):
    """A message with pasted text. It is never a command, and is sent exactly as it is."""


def _around(pastes: list[str], line: str) -> str:
    """Return the text around the pastes, or none if an edit hides where one of them ends."""
    for paste in pastes:
        if paste not in line:
            return ""
        line = line.replace(paste, "\n", 1)
    return line


def _typed_lines(chat: Chat) -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter, merge_completers
    from prompt_toolkit.history import FileHistory, InMemoryHistory
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

    keys, pasted = KeyBindings(), []

    @keys.add("<bracketed-paste>")
    def paste(event: KeyPressEvent) -> None:
        pasted.append(text := with_plain_newlines(event.data))
        event.current_buffer.insert_text(text)

    @keys.add("enter")
    def send_or_continue(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline(copy_margin=False)

    @keys.add("c-c")
    def clear_or_leave(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.reset()
        else:
            event.app.exit(exception=EOFError)

    def commands() -> list[str]:
        with suppress(CtxError, OSError):
            return [*slash.COMMANDS, *(f"/{name}" for name in slash.skills(chat))]
        return list(slash.COMMANDS)

    file = f"{chat.target.instance.private()}/repl-history"
    session: PromptSession[str] = PromptSession(
        history=InMemoryHistory() if chat.send.scope == "temp" else FileHistory(file),
        key_bindings=keys,
        completer=merge_completers([WordCompleter(commands, sentence=True), MentionCompleter()]),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        multiline=True,
    )
    with suppress(EOFError):
        while True:
            unsent, chat.unsent = chat.unsent, ""
            line = session.prompt(
                f"{chat.title}{' (plan)' if chat.send.read_only else ''} ❯ ", default=unsent
            )
            chat.typed = _around(pasted, line)
            yield (
                _Pasted(line)
                if pasted and (line[:1] not in "/!" or line.startswith(pasted[0]))
                else line
            )
            pasted.clear()


def converse(chat: Chat) -> int:
    """Run the REPL to its end. With piped input, return the status of the last failed line."""
    interactive, status = sys.stdin.isatty(), 0
    with ExitStack() as stack, suppress(EOFError):
        if chat.send.scope == "temp":
            stack.enter_context(chat.connect())  # A temp session is lost if the runtime sleeps.
        if interactive:
            warn("/help lists the commands; Ctrl-D leaves.")
        for line in filter(str.strip, _typed_lines(chat) if interactive else input_lines()):
            chat.status = 0
            try:
                if isinstance(line, _Pasted):
                    chat.say(str(line))
                else:
                    slash.handle_line(chat, line.strip(), is_typed=interactive)
            except BrokenPipeError:
                raise
            except (CtxError, OSError) as error:
                warn(str(failure := explain(error)))
                chat.status = failure.status
            except KeyboardInterrupt:
                chat.status = INTERRUPTED
            status = chat.status or status
            if chat.status == INTERRUPTED and not interactive:
                break
    return 0 if interactive else status
