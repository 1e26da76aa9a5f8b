"""A screen model that is fed only when that is cheap or needed, so that it never slows a program.

Output waits in a bounded backlog. A program that prints little never has its screen modelled, and
of a flood only the end is, since that has pushed the rest off the screen. Modes are always tracked.
"""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
import trio

from cortexfs.abi.limits import KIB
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.terminal.sequences import InteractiveFilter, without_stray_bytes

if TYPE_CHECKING:
    from cortexfs.terminal.screen_model import ScreenModel

Size = tuple[int, int]

_MAX_BACKLOG, _FLOOD_BACKLOG = 512 * KIB, 96 * KIB
_WORTH_FEEDING = 32 * KIB
_CALM_SECONDS, _CALM_CHARACTERS = 0.25, 64 * KIB
# The model takes about a millisecond for this, in which no key is passed on.
_SLICE = KIB
_SETS_MODE = lazy_pattern(r"\x1b(?:\[[?<>=][0-9;]*[hlum]|\[4[hl]|\[[0-9]* q|[=>c]|[()][0B])")
_SWITCHES_SCREEN = lazy_pattern(r"\x1b\[\?(?:47|1047|1049)[hl]")


class _Output(msgspec.Struct):
    text: str
    size: Size
    needs_answers: bool = False


class LazyScreen:
    """The screen of one program. Its `ProgramTerminal` owns it."""

    def __init__(self, size: Size, answer: Callable[[str], None]) -> None:
        """`answer` takes the answers to the queries that no terminal was there to answer."""
        self.size = size
        self._answer = answer
        self._model: ScreenModel | None = None
        self._modes = InteractiveFilter()
        self._modes.allows_input = True
        self._backlog: deque[_Output] = deque()
        self._slices: deque[_Output] = deque()
        """What the model is being fed. A call that is cancelled leaves the rest to the next."""
        self._waiting = self._received = 0
        self._is_flooded = False
        self.has_gaps = False
        """Whether output was skipped, so that the model may lack what was drawn only once."""
        self._skipped_switch = ""
        self._feeding = trio.StrictFIFOLock()
        self._has_work, self._is_asked = trio.Event(), trio.Event()

    def add(self, text: str, *, needs_answers: bool = False) -> None:
        """Take output that does not end inside a sequence."""
        self._modes.feed("".join(_SETS_MODE.findall(text)))
        last = self._backlog[-1] if self._backlog else None
        is_alike = last and (last.size, last.needs_answers) == (self.size, needs_answers)
        if last and is_alike and len(last.text) < 4 * KIB:
            last.text += text
        else:
            self._backlog.append(_Output(text, self.size, needs_answers))
        self._waiting += len(text)
        self._received += len(text)
        self._is_flooded |= self._waiting > _MAX_BACKLOG
        while self._is_flooded and self._waiting - len(self._backlog[0].text) > _FLOOD_BACKLOG:
            skipped = self._backlog.popleft().text
            self._waiting -= len(skipped)
            self.has_gaps = True
            if switches := _SWITCHES_SCREEN.findall(skipped):
                self._skipped_switch = switches[-1]
        if needs_answers:
            self._is_asked.set()
        if needs_answers or self._waiting > _WORTH_FEEDING:
            self._has_work.set()

    async def keep_up(self) -> None:
        """Feed the model in the background: at once after a query, else while output is calm."""
        while True:
            await self._has_work.wait()
            before = self._received
            with trio.move_on_after(_CALM_SECONDS):
                await self._is_asked.wait()
            if self._is_asked.is_set() or self._received - before < _CALM_CHARACTERS:
                self._has_work, self._is_asked = trio.Event(), trio.Event()
                await self.model()

    async def model(self, at_snapshot: Callable[[], None] = lambda: None) -> "ScreenModel":
        """Return the model as of the moment at which `at_snapshot` is called. Use it at once."""
        from cortexfs.terminal.screen_model import ScreenModel  # pyte takes 40 ms to load.

        async with self._feeding:
            at_snapshot()
            outputs = [*self._backlog, _Output("", self.size)]
            self._model = model = self._model or ScreenModel(*outputs[0].size)
            self._slices.append(_Output(self._skipped_switch, outputs[0].size))
            for output in outputs:
                text = without_stray_bytes(output.text)
                for at in range(0, len(text) + 1, _SLICE):
                    self._slices.append(
                        msgspec.structs.replace(output, text=text[at : at + _SLICE])
                    )
            self._backlog.clear()
            self._waiting, self._is_flooded, self._skipped_switch = 0, False, ""
            while self._slices:
                await trio.lowlevel.checkpoint()
                output = self._slices.popleft()
                model.resize(*output.size)
                if (answers := model.feed(output.text)) and output.needs_answers:
                    self._answer(answers)
            return model

    def modes(self) -> str:
        """Return the sequences that set the program's modes, but for its choice of screen."""
        return _SWITCHES_SCREEN.sub("", self._modes.state())
