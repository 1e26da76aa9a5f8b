"""The fuzzing targets: for each parser, a function that parses bytes and checks the result."""

from cortexfs.abi import frames, frontmatter, requests, text
from cortexfs.abi.controls import TABLES, AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.messages import Message, Request
from cortexfs.agents.prompt.context import Context
from cortexfs.agents.server import connection
from cortexfs.agents.sessions.session import EVENTS, MESSAGES, Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.models.sse import SseParser

CONTROLS = [control for table in TABLES.values() for control in table.values()]


def _first_parse(parse, *arguments):
    """Return the parsed value, or None if it is refused. Only the first parse may refuse."""
    try:
        return parse(*arguments)
    except CtxError:
        return None


def round_trip(control, data):
    if (value := _first_parse(control.load, data)) is not None:
        assert control.load("".join(f"{item}\n" for item in value).encode()) == value


def controls(data):
    if data:
        _first_parse(CONTROLS[data[0] % len(CONTROLS)].load, data[1:])


def frame(data):
    if (request := _first_parse(requests.parse_request, data, connection._SHAPES)) is not None:
        assert requests.parse_request(frames.line(request), connection._SHAPES) == request


def sse(data):
    def events(pieces):
        parser = SseParser()
        return [event for piece in pieces for event in parser.feed(piece)] + parser.finish()

    assert events([data]) == events(data[at : at + 1] for at in range(len(data)))


def logs(data):
    """Check that a record appended to a journal is read back, whatever the journal held."""
    session = Session("s", MemoryFiles())
    for name in (EVENTS, MESSAGES):
        session.files.put(name, data + b"\n")
    session.add_message(Message("user", "last"))
    session.unfinished_run(), session.events(1), session.events_of("r")
    context = Context(session)
    context.refresh()
    assert context.preview().parts[-1].content.content == "last"
    frames.line(Request([part.content for part in context.preview().parts]))


def front_matter(data):
    if parsed := _first_parse(frontmatter.split, f"---\n{text.decode(data)}\n---\nbody"):
        fields, body = parsed
        assert isinstance(fields, dict) and body.endswith("body")


TARGETS = {
    "policy": lambda data: round_trip(AgentFile.policy, data),
    "mount": lambda data: round_trip(AgentFile.mount, data),
    "controls": controls,
    "frames": frame,
    "sse": sse,
    "logs": logs,
    "front-matter": front_matter,
}
SEEDS = [
    b"allow a_t tool:fs.read execute # why\n",
    b"/a b\t/c\tro\tnoexec,nodev\n/d /e rw -\n",
    b"\x01http://[::1]:80/v1\nsteps=3\nA='b'\n{{system}}",
    b'{"op":"send","id":1,"input":"x","limits":{"steps":1e3},"schema":{"a":[null]}}',
    b'event: e\r\ndata: {"a":\rdata: 1}\n\n: note\n',
    b'{"role":"assistant","content":"","tool_calls":[{"id":"a","name":"f","arguments":{}}]}\n'
    b'{"type":"done","status":"ok","run":"r","seq":2}\n',
    b"name: a\ntriggers: [b, 'c']\nd: >\n  e\n? !!set &x f",
]
