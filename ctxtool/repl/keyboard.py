"""Read what the user types while a run is going on."""

import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.keys import Keys

from cortexfs.client.socket import SocketClient

# An Esc that nothing follows for this long is a key, and not the start of a sequence.
_ESCAPE_SECONDS = 0.05
_BRACKETED_PASTE = "\x1b[?2004"


def with_plain_newlines(pasted: str) -> str:
    return pasted.replace("\r\n", "\n").replace("\r", "\n")


class Keyboard:
    """A one-line editor beside the output of one run. `Chat` creates one for each run."""

    def __init__(
        self, send: Callable[[str], None], cancel: Callable[[], None], show: Callable[[str], None]
    ) -> None:
        """`send` gets each line that is entered, and `show` the line that is being typed."""
        self.text = ""
        self._send, self._cancel, self._show = send, cancel, show
        self._input = create_input()

    @contextmanager
    def listening(self) -> Iterator[None]:
        print(f"{_BRACKETED_PASTE}h", end="", file=sys.__stdout__, flush=True)
        try:
            with self._input.raw_mode():
                yield
        finally:
            print(f"{_BRACKETED_PASTE}l", end="", file=sys.__stdout__, flush=True)

    def _press(self, key: str, data: str) -> None:
        if key in (Keys.Escape, Keys.ControlC):
            self._cancel()
        elif key in (Keys.Enter, Keys.ControlJ):
            # A command must wait for the prompt, where this text appears again.
            if self.text.strip() and self.text[0] not in "/!":
                self._send(self.text)
                self.text = ""
        elif key in (Keys.Backspace, Keys.ControlU):
            self.text = self.text[:-1] if key == Keys.Backspace else ""
        elif key == Keys.BracketedPaste or len(key) == 1:
            self.text += with_plain_newlines(data)
        self._show(self.text)

    def read_until_frame(self, client: SocketClient) -> None:
        """Handle keys until the runtime has something to say."""
        timeout = None
        while not client.has_frame():
            watched = [client.socket.fileno(), *([] if self._input.closed else [0])]
            ready = select.select(watched, [], [], timeout)[0]
            presses = self._input.read_keys() if 0 in ready else self._input.flush_keys()
            for press in presses:
                self._press(press.key, press.data)
            timeout = _ESCAPE_SECONDS if 0 in ready else None
            if client.socket.fileno() in ready and not timeout:
                return
