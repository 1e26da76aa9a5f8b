"""Complete and attach the files that a message names as `@path`."""

import os
import re
from collections.abc import Iterable

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.messages import Message, attachment_warning
from cortexfs.host.console import warn
from cortexfs.models.command_line import attach

_MENTION = re.compile(r"(?<!\S)@((?:\\ |\S)*)")


class MentionCompleter(Completer):
    """Completes the path after an `@`."""

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        before = document.text_before_cursor
        for mention in (found for found in _MENTION.finditer(before) if found.end() == len(before)):
            start = Document(mention[1].replace("\\ ", " "))
            for rest in PathCompleter(expanduser=True).get_completions(start, event):
                yield Completion(rest.text.replace(" ", "\\ "), display=rest.display)


def with_mentioned_files(text: str, typed: str) -> Message:
    """Return the message `text`, with the files that its part `typed` names, and say which.

    An `@word` that names no file stays a word.
    """
    message = Message("user", text)
    words = (word.replace("\\ ", " ") for word in _MENTION.findall(typed))
    named = (path for word in words for path in (word, word.rstrip(".,;:!?)")))
    for path in dict.fromkeys(named):
        if os.path.isfile(os.path.expanduser(path)):
            with open(os.path.expanduser(path), "rb") as file:
                attach(message, path, data := file.read(FRAME_BYTES + 1))
            warn(f"attached {path}")
            if warning := attachment_warning(data, path):
                warn(warning)
    return message
