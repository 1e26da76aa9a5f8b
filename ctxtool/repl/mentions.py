"""Complete and attach the files that a message names as `@path`."""

import os
import re
from collections.abc import Iterable

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.messages import Message
from cortexfs.models.command_line import attach

_MENTION = re.compile(r"(?<!\S)@(\S+)")


class MentionCompleter(Completer):
    """Completes the path after an `@`."""

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        word = document.get_word_before_cursor(WORD=True)
        paths = PathCompleter(expanduser=True)
        return paths.get_completions(Document(word[1:]), event) if word[:1] == "@" else ()


def with_mentioned_files(text: str) -> Message:
    """Return the message with its files attached. An `@word` that names no file stays a word."""
    message = Message("user", text)
    named = (path for word in _MENTION.findall(text) for path in (word, word.rstrip(".,;:!?)")))
    for path in dict.fromkeys(named):
        if os.path.isfile(os.path.expanduser(path)):
            with open(os.path.expanduser(path), "rb") as file:
                attach(message, path, file.read(FRAME_BYTES + 1))
    return message
