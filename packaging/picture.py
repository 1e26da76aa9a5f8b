"""Record the manual's picture by running real commands on a terminal, with the debug models.

usage: picture.py > FILE.svg

It uses a private instance. The output is unedited, except that the root is shown as /ctx.
"""

import itertools
from html import escape

import pyte

from harness.instance import running
from harness.terminal import Terminal

COLUMNS, WIDTH, HEIGHT, MARGIN = 104, 8.43, 19, 18
NOTES = "The deadline is Friday.\n"
TASK = """\
fs.replace {"path": "notes.txt", "old": "Friday", "new": "Monday"}
web.fetch {"url": "https://example.org/"}
"""
SCRIPT = """\
ls /ctx
# No AI is at work here: the model debug/tool makes the calls that the task spells out.
cat task
# The agent works on a private copy. A host without a rule is refused, with the line that allows it.
/ctx/agent/coder --isolate -s try < task 2>&1 | cat
# Your file has not changed. Review the work, and then take it.
ctx agent diff coder -s try
ctx agent apply coder -s try
cat notes.txt"""
COLOURS = {
    "green": "#7ec699",
    "brightblack": "#8b949e",
    "blue": "#79b8ff",
    "red": "#f97583",
    "default": "#e6edf3",
}


def record() -> bytes:
    shown = b""
    with running() as ctx:
        ctx.ok(
            "ctx set agent/coder.d/model debug/tool; ctx policy allow coder model:debug/tool use"
        )
        (ctx.work / "notes.txt").write_text(NOTES)
        (ctx.work / "task").write_text(TASK)
        for line in SCRIPT.splitlines():
            if line.startswith("#"):
                shown += f"\r\n\x1b[90m{line}\x1b[m\r\n".encode()
                continue
            with Terminal(ctx, line.replace("/ctx", "$R"), columns=COLUMNS) as terminal:
                terminal.until(lambda: terminal.process.poll() is not None, 600)
                terminal.wait()
            output = terminal.raw.replace(bytes(ctx.root), b"/ctx")
            shown += f"\x1b[32m$\x1b[34m {line}\x1b[m\r\n".encode() + output
    return shown


def as_svg(output: bytes) -> str:
    screen = pyte.Screen(COLUMNS, 100)
    pyte.ByteStream(screen).feed(output)
    rows = []
    for y in range(screen.cursor.y):
        cells = (screen.buffer[y][x] for x in range(len(screen.display[y].rstrip())))
        spans = "".join(
            f'<tspan fill="{COLOURS.get(colour, COLOURS["default"])}">'
            f"{escape(''.join(cell.data for cell in run))}</tspan>"
            for colour, run in itertools.groupby(cells, lambda cell: cell.fg)
        )
        at = f'x="{MARGIN}" y="{MARGIN + (y + 1) * HEIGHT - 5}"'
        rows.append(f'<text {at} xml:space="preserve">{spans}</text>\n' if spans else "")
    size = f'width="{COLUMNS * WIDTH + 2 * MARGIN:.0f}" height="{len(rows) * HEIGHT + 2 * MARGIN}"'
    font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>\n'
        f'<rect {size} rx="8" fill="#161b22"/>\n{"".join(rows)}</svg>'
    )


if __name__ == "__main__":
    print(as_svg(record()))
