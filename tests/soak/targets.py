"""The fuzzing targets: for each parser, a function that parses bytes and checks the result."""

import io
import json
import os
import re
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import h11
from msgspec.structs import replace

from cortexfs.abi import (
    command_prefixes,
    frames,
    frontmatter,
    hosts,
    project_file,
    requests,
    schemas,
    text,
)
from cortexfs.abi.autorun_paths import is_autorun, named_by_git
from cortexfs.abi.controls import TABLES, AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta
from cortexfs.abi.ignore import compile_rules
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.policy import Right
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.adapters.edits import SettingEdit
from cortexfs.adapters.settings_formats import format_of
from cortexfs.agents.programs import reported_usage
from cortexfs.agents.programs.masked_command import masked_command
from cortexfs.agents.prompt.context import Context
from cortexfs.agents.prompt.instructions import ConfinedFolder, _load_skill, _with_imports
from cortexfs.agents.server import socket_requests
from cortexfs.agents.sessions.session import EVENTS, Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.copies import git_index
from cortexfs.http_api import provider_network
from cortexfs.http_api.formats.anthropic_format import MessagesTranslation
from cortexfs.http_api.formats.openai_chat_format import ChatTranslation
from cortexfs.http_api.formats.openai_responses_format import ResponsesTranslation
from cortexfs.importers import afs, agentic_stack
from cortexfs.importers.importer import Importer
from cortexfs.inbox import schedules
from cortexfs.mcp.install import config_import
from cortexfs.memory import masking, records
from cortexfs.models import command_line, each
from cortexfs.models.drivers import anthropic_schema
from cortexfs.models.drivers.base import ModelTarget
from cortexfs.models.drivers.registry import HTTP_DRIVERS, driver_named
from cortexfs.models.sse import SseParser
from cortexfs.models.stop_filter import StopFilter
from cortexfs.network import forwarding, http_proxy
from cortexfs.network.request_kinds import only_reads
from cortexfs.operations import patch_comments
from cortexfs.sandbox.toolchains import cached_logins
from cortexfs.sandbox.workspace import credentials, dotenv, link_targets, secret_content
from cortexfs.service import rpc_lines
from cortexfs.service.instance import Instance
from cortexfs.terminal.pasted_images import ImageReceiver
from cortexfs.terminal.screen_model import ScreenModel
from cortexfs.terminal.sequences import InteractiveFilter
from cortexfs.web.diff_html import rows_as_html
from cortexfs.web.patch_rows import ParsedPatch

CONTROLS = [control for table in TABLES.values() for control in table.values()]
DRIVERS = {name: driver_named(name) for name in HTTP_DRIVERS}
_SCRATCH = tempfile.TemporaryDirectory(prefix="cortexfs-fuzz-")


def _first_parse(parse, *arguments):
    """Return the parsed value, or None if it is refused. Only the first parse may refuse."""
    try:
        return parse(*arguments)
    except CtxError:
        return None


def _folder_with(name, paths, data):
    """Return a scratch folder in which each of these files holds `data`."""
    for path in (Path(_SCRATCH.name, name, path) for path in paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return f"{_SCRATCH.name}/{name}"


def round_trip(control, data):
    if (value := _first_parse(control.load, data)) is not None:
        assert control.load("".join(f"{item}\n" for item in value).encode()) == value


def controls(data):
    if data:
        _first_parse(CONTROLS[data[0] % len(CONTROLS)].load, data[1:])


def frame(data):
    if (request := _first_parse(requests.parse_request, data, socket_requests._SHAPES)) is not None:
        assert requests.parse_request(frames.line(request), socket_requests._SHAPES) == request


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


def host(data):
    if destination := _first_parse(hosts.parse_destination, text.decode(data)):
        assert hosts.parse_destination(str(destination)) == destination


def command(data):
    if prefixes := command_prefixes.prefixes_of(line := text.decode(data)):
        assert command_prefixes.is_covered(line, set(prefixes))
        assert not command_prefixes.is_covered(f"{line}; never-approved", set(prefixes))


def project(data):
    """Check that adding a right changes nothing else, since the result is trusted unseen."""
    if before := _first_parse(project_file.parse_project_file, data):
        right = Right("network", "added.test", "connect")
        if edited := _first_parse(project_file.with_right, data, right):
            after = project_file.parse_project_file(edited)
            assert {*after.allow} == {*before.allow, right} and after[1:] == before[1:]
        for entry in before.approval:
            assert command_prefixes.mentions(f"cd a && {entry} b", tuple(entry.split()))


def cached_login(data):
    assert len(cached_logins.without_logins(data)) == len(data)


def schedule(data):
    if parsed := _first_parse(partial(schedules.parse, has_systemd=False), text.decode(data)):
        assert len(parsed.cron.split(" ")) == 5 and parsed.calendar.isprintable()


def api_request(data):
    """Check that what a translation accepts, every driver can send or refuse."""

    def read(translation):
        provider_network.remove(body := frames.parse_object(data, "the request"))
        frames.line(request := (reader := translation(body)).read())
        if not reader.problem and (request.schema is None or schemas.validator(request.schema)):
            for name, driver in DRIVERS.items():
                frames.line(driver.encode(ModelTarget("p/m", "m", name), request).body)

    for translation in (ChatTranslation, MessagesTranslation, ResponsesTranslation):
        _first_parse(read, translation)


def terminal_output(data):
    """Check that a query or a write to the clipboard is dropped, however the output is split."""
    output, whole, split = data.decode(errors="replace"), InteractiveFilter(), InteractiveFilter()
    passed = whole.feed(output)
    assert "\x1b[6n" not in passed + "".join(map(split.feed, output)) and "\x1b]52" not in passed


def screen_model(data):
    """Check that any output leaves a screen that can be drawn, and whose text is only text."""
    model = ScreenModel(5, 12)
    for number, piece in enumerate(data.decode(errors="replace").split("\0")):
        model.feed(piece)
        model.resize(1 + len(piece) % 7, 2 + (number + len(piece)) % 15)
    assert "\x1b]" not in model.drawing(with_history=True)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", model.contents().text)


def provider_reply(data):
    replies = []

    def read(name, driver):
        builder = driver.decoder(ModelTarget("p/m", "m", name), Request([]))
        frames.line([*builder.feed(b"data: %s\n\n" % data), *builder.feed(b"")])
        # `Upstream` reports these as a malformed reply.
        with suppress(TypeError, AttributeError, LookupError, UnicodeError):
            replies.append(builder.finish())

    for name, driver in DRIVERS.items():
        _first_parse(read, name, driver)
    frames.line([replace(reply, reason=text.one_line(reply.reason)) for reply in replies])


def proxy_request(data):
    """Check that the request which is passed on names the destination that was checked."""
    (parser := h11.Connection(h11.SERVER)).receive_data(data + b"\r\nHost: other\r\n\r\n")
    request = None
    with suppress(h11.RemoteProtocolError):
        request = parser.next_event()
    if isinstance(request, h11.Request) and (
        target := _first_parse(http_proxy._parse_target, request)
    ):
        destination, path = target
        assert destination.port and hosts.parse_destination(str(destination)) == destination
        if path:
            url = f"http://{destination}{path}"
            passed = h11.Request(method="GET", target=url, headers=[("Host", str(destination))])
            assert http_proxy._parse_target(passed) == target


def schema(data):
    if parsed := _first_parse(command_line.parse_schema, text.decode(data), "{"):
        for answer in ('{"a":["b",1.5,{"a":null}]}', '"b"', "[1]", "2"):
            assert isinstance(schemas.schema_error(parsed, answer), str)
        with suppress(anthropic_schema.InexpressibleSchema):
            frames.line(anthropic_schema.reduce(parsed))


def each_input(data):
    if parsed := _first_parse(each.split, piped := text.decode(data)):
        items, are_records = parsed
        lines = piped.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
        assert are_records or "\n".join(item.text for item in items) == lines


def rpc_input(data):
    def lines(pieces):
        reader = rpc_lines.RpcLines(40)
        found = [line for piece in (*pieces, b"") for line in reader.feed(piece)]
        return [line if isinstance(line, bytes) else frames.line(line.reply()) for line in found]

    assert lines([data]) == lines(data[at : at + 1] for at in range(len(data)))


def spoken_secret(data):
    said = text.decode(data)
    assert masking.mask(said).count("\n") == said.count("\n")


def variables(data):
    for key, value in _first_parse(AgentFile.env.load, data) or ():
        assert key.isidentifier() and "\n" not in value


def stop_sequence(data):
    """Check that an answer ends at its stop sequence, even if it comes letter by letter."""
    stop, _, answer = text.decode(data).partition("\n")
    stops = StopFilter([stop := stop or "\n"])
    for piece in (*answer, ""):
        if not stops.has_stopped:
            stops.feed([Delta(piece)], is_last=not piece)
    assert stops.text == answer.partition(stop)[0]


def settings_file(data):
    """Check that an adapter's edit is made once, and can be taken back."""
    for file, listed in ((f, b) for f in ("a.json", "a.toml", "a.yaml") for b in (False, True)):
        edit = SettingEdit(format_of(file), ("hooks", "a"), {"command": "ours"}, "ours", listed)
        if edited := _first_parse(edit.apply, text.decode(data)):
            assert edit.apply(edited) == edited
            _first_parse(edit.revert, edited)


def mcp_config(data):
    file = _folder_with("mcp", ["mcp.json"], data) + "/mcp.json"
    for name, entry in (_first_parse(config_import.entries, file) or {}).items():
        if draft := _first_parse(config_import.draft_of, name, entry):
            assert draft.server.url or draft.server.command


def instructions(data):
    """Check that an import never leaves the workspace, and that any SKILL.md loads."""
    _folder_with("instructions", ["outside.md"], b"kept outside")
    source = ConfinedFolder(_folder_with("instructions/in", ["AGENTS.md", "s/SKILL.md"], data))
    whole = _with_imports(source, source.root, "AGENTS.md", set())
    assert "kept outside" not in whole or b"kept" in data
    skill = _load_skill(source, "s", "/s")
    assert "\n" not in skill.name + skill.description and skill.matches("") == 0


_IMPORTED_FILES = {
    afs: (
        *(".afs/projects/p.toml", "hivemind/a/m.json", "items/missions/m.json", "items/t.md"),
        *("memory/entries.jsonl", "memory/handoffs/_events.jsonl", "memory/handoffs/s/h.md"),
        "scratchpad/handoffs/h.json",
    ),
    agentic_stack: (
        *("memory/semantic/lessons.jsonl", "memory/semantic/LESSONS.md", "skills/s/SKILL.md"),
        *("memory/candidates/c.json", "memory/episodic/e.jsonl", "memory/personal/PREFERENCES.md"),
    ),
}


def imported_memory(data):
    """Check that no content stops an import. A file that is wrong is only reported."""
    instance = Instance(*(f"{_SCRATCH.name}/{name}" for name in ("root", "state", "run")))
    for module, paths in _IMPORTED_FILES.items():
        folder = _folder_with(module.__name__, paths, data)
        frames.line(Importer(instance, "format", folder, dry_run=True).run(module.import_items))


def memory_record(data):
    fields, body = records.parse(content := text.decode(data))
    assert content.endswith(body) and isinstance(fields, dict)
    assert masking.mask(content).count("\n") == content.count("\n")
    title = text.one_line(content, 80).strip() or "a"
    assert records.parse(records.render({"title": title}, "b"))[0] == {"title": title}


def credential(data):
    """Check that a login is cut out of settings, whatever comes before it."""
    settings = f"{text.decode(data)}\nregistry=https://me:hunter2x@example.org/\n"
    for shown in (
        credentials.settings_to_show(".npmrc", settings),
        credentials.git_file_to_show(".git/config", settings),
    ):
        assert "hunter2x" not in shown or b"hunter2x" in data


def dotenv_file(data):
    written = f"API_TOKEN=hunter2x\n{os.fsdecode(data)}"
    shown = dotenv.to_show(written)
    assert len(shown) <= len(written) and ("hunter2x" not in shown or b"hunter2x" in data)


def secret_file(data):
    written = os.fsdecode(data)
    assert not secret_content.holds_secret(secret_content.without_secrets(written))
    assert not (secret_content.is_public_pem(written) and secret_content.holds_key(written))


def remembered_links(data):
    assert all("\0" not in target + link for target, link in link_targets.parse(data).items())


def typed_command(data):
    shown = masked_command([b"env", b"GH_TOKEN=hunter2x", *data.split(b" ")])
    assert "hunter2x" not in shown or b"hunter2x" in data


class _Wire:
    """Stands for a socket that has received some bytes."""

    def __init__(self, received):
        self.recv, self.sent = io.BytesIO(received).read, b""

    def sendall(self, data):
        self.sent += data


def request_with_secret(data):
    """The server gets one request, with one such header, and the client never gets the secret."""
    client, server = map(_Wire, data.partition(b"\0")[::2])
    with suppress(forwarding.RefusedRequest, ConnectionResetError):
        if request := forwarding.IncomingRequest.read(client, b""):
            request.check_host(hosts.Destination("a", 80), 80)
            only_reads(request.method, request.target, request.headers, request.peek_body)
            forwarding.forward(
                request, server, ("Key", "the-whole-secret"), "x-in", "the-whole-secret"
            )
            (reader := h11.Connection(h11.SERVER, 1 << 20)).receive_data(server.sent)
            headers = reader.next_event().headers
            assert [value for name, value in headers if name in (b"key", b"host")] == [
                b"a",
                b"the-whole-secret",
            ]
            while not isinstance(reader.next_event(), h11.EndOfMessage):
                pass
            assert not reader.trailing_data[0]
    assert b"the-whole-secret" not in client.sent or b"the-whole-secret" in data.partition(b"\0")[0]


def patch_with_comments(data):
    original, _, edited = data.decode(errors="replace").partition("\0")
    assert not patch_comments.find_comments(original, original)
    patch_comments.as_reply(patch_comments.find_comments(original, edited))


def patch_as_rows(data):
    """Whatever a changed file holds, each of its lines is one row, and no tag of its own."""
    lines = text.decode(data).split("\n")
    body = "".join(f"-{line[::-1]}\n+{line}\n" for line in lines)
    patch = ParsedPatch(f"diff --git a/x.js b/x.js\n@@ -1,{len(lines)} +1,{len(lines)} @@\n{body}")
    (file,) = patch.files
    rows = list(patch.rows(file, 0, file.end))
    assert [(row.new, row.text) for row in rows if row.sign == "+"] == list(enumerate(lines, 1))
    html = rows_as_html(rows, file.path, float("inf"), is_split=len(data) % 2 == 1)
    assert set(re.findall("</?([^ >]*)", html)) <= {"a", "div", "span", "code", "mark"}


def ignore_rules(data):
    assert compile_rules(f"{text.decode(data)}\n/last").ignoring_rule("last")


def index_of_git(data):
    """Check that an index keeps its size and its header, whatever it holds."""
    path = _folder_with("git", ["index"], data) + "/index"
    copied = dict.fromkeys((b"a", b"ab"), ((0, 0, 0), os.stat(path)))
    for is_sha256 in (False, True):
        Path(path).write_bytes(data)
        git_index.restamp(path, is_sha256, copied)
        restamped = Path(path).read_bytes()
        assert len(restamped) == len(data) and restamped[:12] == data[:12]


# Each parser's target, and the inputs that its fuzzing starts from.
def git_hook_paths(data):
    for path in named_by_git(data, "/work", "/home/u"):
        assert path.startswith("/")
        is_autorun(path)


def program_reports(data):
    for report in reported_usage.reports_in(data):
        reported_usage.call_in(report)
        if usage := reported_usage.usage_in(report):
            assert usage.input_tokens >= 0 and (usage.cost or 0) >= 0


def pasted_keys(data):
    keys = ImageReceiver().keys(data, lambda path, image: "")
    assert keys == data or b"\x1d" in data


TARGETS = {
    "patch-as-rows": (patch_as_rows, b'let a = "<b>";\n/* \r */ diff --git\n@@ -1 +1 @@'),
    "program-reports": (
        program_reports,
        b'{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"attributes":[{"key":"event.name","value":'
        b'{"stringValue":"api_request"}},{"key":"cost_usd","value":{"doubleValue":0.1}}]}]}]}]}',
    ),
    "pasted-keys": (pasted_keys, b"a\x1dYQ==,L2E=,YQ==\x1db"),
    "dotenv": (dotenv_file, b'# a\nexport A=1 # b\r\nB="x\\"\ny"\nC=\'z\'\nD=http://u:p@h/\n'),
    "secret-file": (
        secret_file,
        b"-----BEGIN CERTIFICATE-----\nQUJD\n-----END CERTIFICATE-----\n",
        b'{"a": 1, "refresh_token": "q8Zr7T2mXw9Lkq8Zr7T2mXw9Lk"}',
    ),
    "link-targets": (remembered_links, b"conf/a\0.env\0"),
    "typed-command": (typed_command, b"curl -u a:b --token c PASS='d e'"),
    "git-hook-paths": (
        git_hook_paths,
        b"local\0file:.git/config\0core.hookspath\n.husky/_\0-\0file:/c\0includeif.a.path\n~/b\0",
    ),
    "policy": (
        partial(round_trip, AgentFile.policy),
        b"allow a_t tool:fs.read execute # why\nallow a_t network:*.example.org:8080 connect\n",
    ),
    "mount": (partial(round_trip, AgentFile.mount), b"/a b\t/c\tro\tnoexec,nodev\n/d /e rw -\n"),
    "controls": (controls, b"\x01http://[::1]:80/v1\nsteps=3\nA='b'\n{{system}}", b"\x02a=1G"),
    "frames": (
        frame,
        b'{"op":"send","id":1,"input":"x","limits":{"steps":1e3},"schema":{"a":[null]}}',
    ),
    "sse": (sse, b'event: e\r\ndata: {"a":\rdata: 1}\n\n: note\n'),
    "logs": (
        logs,
        b'{"role":"assistant","content":"","tool_calls":[{"id":"a","name":"f","arguments":{}}]}',
        b'{"type":"done","status":"ok","run":"r","seq":2}',
    ),
    "front-matter": (front_matter, b"name: a\ntriggers: [b, 'c']\nd: >\n  e\n? !!set &x f"),
    "host": (host, b"a.example.org:8080", b"[::1]:80"),
    "command": (command, b"cd a && python -m pytest -k 'b c' 2>&1 | tail"),
    "schedule": (schedule, b"mon..fri,sun 03:00"),
    "api-request": (
        api_request,
        b'{"messages":[{"role":"user","content":[{"type":"text","text":"a"}]},{"role":"assistant",'
        b'"tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{}"}}]},'
        b'{"role":"tool","tool_call_id":"c","content":"r"}],"stop":["s"],"tool_choice":"auto",'
        b'"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object"}}}]}',
        b'{"system":"s","max_tokens":1,"messages":[{"role":"assistant","content":[{"id":"c",'
        b'"type":"tool_use","name":"f","input":{}}]},{"role":"user","content":[{"content":"r",'
        b'"type":"tool_result","tool_use_id":"c"}]}],"thinking":{"type":"enabled"},'
        b'"tools":[{"name":"f","input_schema":{"properties":{"a":{"type":"string"}}}}]}',
        b'{"input":[{"type":"function_call","name":"f","call_id":"c","arguments":"{}"},'
        b'{"type":"function_call_output","call_id":"c","output":"r"}],"reasoning":{"effort":"low"},'
        b'"text":{"format":{"type":"json_schema","schema":{"type":"string"}}},'
        b'"tools":[{"type":"function","name":"f"}]}',
    ),
    "screen-model": (
        screen_model,
        "a漢\r\n\x1b[?1049h\x1b[2;4r\x1b[?6h\0\x1b[38;2;1;2;3m\x1b[4h\x1b[3b\x1b7\x1b[6n\x1b(0q".encode(),
    ),
    "terminal-output": (terminal_output, b"\x1b[?1049h\x1b\x00[6n\x1b]52;c;x\x07\x1b]0;t\x1b\\"),
    "provider-reply": (
        provider_reply,
        b'{"choices":[{"delta":{"content":"a","tool_calls":[{"index":0,"id":"c","function":{"name":'
        b'"f","arguments":"{}"}}]},"finish_reason":"stop"}],"usage":{"prompt_tokens":1,"cost":1}}',
        b'{"type":"message","content":[{"type":"thinking","thinking":"t","signature":"s"},{"type":'
        b'"tool_use","id":"c","name":"f","input":{}}],"stop_reason":"refusal","usage":{}}',
        b'{"candidates":[{"content":{"parts":[{"text":"a"},{"functionCall":{"name":"f","args":{}}}'
        b']},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":1}}',
        b'{"type":"response.completed","response":{"status":"completed","output":[{"name":"f",'
        b'"type":"function_call","call_id":"c","arguments":"{}"}],"usage":{"input_tokens":1}}}',
    ),
    "proxy-request": (
        proxy_request,
        b"GET http://me@example.org:81/a?b#c HTTP/1.1",
        b"CONNECT [::1]:443 HTTP/1.1",
    ),
    "schema": (
        schema,
        b'{"type":"object","properties":{"a":{"type":"array","items":{"$ref":"#/$defs/d"}}},'
        b'"$defs":{"d":{"oneOf":[{"type":"string","pattern":"^b{1,2}"},{"multipleOf":2}]}}}',
        b'{"$schema":"http://json-schema.org/draft-04/schema#","type":["array"],"items":{"enum":[1]},'
        b'"patternProperties":{"a":{}},"additionalProperties":false,"description":"d"}',
    ),
    "each-input": (each_input, b'{"a":1}\r\n{\n"b":[2]}\n', b'["a",{"b":1}]', b"{\n1"),
    "csv-input": (each_input, b'# a\nb,c\n1,"d\n""e"""\n'),
    "rpc-input": (rpc_input, b'{"jsonrpc":"2.0","id":"a","method":"b","params":[[1]]}\n{"id":1}'),
    "spoken-secret": (spoken_secret, b"my password is a bc def.\nuse key\n9b1de4f07a3c48d2b6e5"),
    "variables": (variables, b"export A=\"b #c\" # d\nE='f'\n"),
    "stop-sequence": (stop_sequence, b"aab\nxaaaab c"),
    "settings-file": (
        settings_file,
        b'{"hooks":{"a":[{"matcher":"m","hooks":[{"command":"ours"},{"command":"b"}]}]}}',
        b"{ // why\n  hooks: {'b': [1,], /* c */ },\n}\n",
        b'a = 1 # why\n[hooks.b]\nc = "d"\n[[hooks.e]]\nf.g = 2',
        b"hooks:\n  b: &x\n    - c: |\n        d\ne: *x\nf: 2026-01-01\n",
    ),
    "mcp-config": (
        mcp_config,
        b'{"mcpServers":{"a":{"command":"b","args":["${C:-d}",1],"env":{"KEY":"${input:e}"}},'
        b'"f":{"url":"https://example.org/${G:-h}","headers":{"I":"Bearer $J"}}},"projects":{}}',
    ),
    "instructions": (
        instructions,
        b"---\nname: a\nmetadata:\n  triggers: b, c\n---\n@s/SKILL.md, @../outside.md `@d`",
        b"@~/a.md @/a/../b\\ c.md",
    ),
    "imported-memory": (
        imported_memory,
        b'{"id":"a","claim":"b","status":"accepted","timestamp":"2026-01-01T00:00:00+01:00",'
        b'"decisions":[{"ts":1}],"action":"c","payload":{"d":[1]},"next_steps":["e"],"log":[{}]}',
        b'+++\ntitle = "a"\ncreated_at = 2026-01-01T00:00:00Z\n[provenance]\nstream_id = "s"\n+++\n'
        b"- b <!-- id=c status=accepted -->\n",
        b'project_id = "p"\npath = "a"\naliases = ["b"]',
    ),
    "memory-record": (memory_record, b'---\nid: a\ntags:\n  - "b"\n---\npassword="c1!\nd"'),
    "credential": (credential, b'[a]\n# b\n_authToken="""c\n<password>d</password> http://e:f@g'),
    "request-with-secret": (
        request_with_secret,
        b"POST /graphql HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
        b'Content-Length: 15\r\n\r\n{"query":"{a}"}\0HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nb',
        b"PUT http://a/b?c HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"1\r\nd\r\n0\r\n\r\n\0HTTP/1.1 400 the-whole-secret\r\n\r\nthe-whole-secret",
    ),
    "patch-comments": (
        patch_with_comments,
        b"diff --git a/a b/a\n@@ -1 +1,2 @@\n-b\n+c\n\0diff --git a/a b/a\n-b why\nd\n+c\n",
    ),
    "project-file": (
        project,
        b'# a\nallow = ["network:b connect"]\ncheck = "c"\nhide = ["d"]\napproval = ["git push"]\n'
        b'mount = ["../e:ro"]\n[env]\nF = 1',
    ),
    "cached-login": (cached_login, b"https://a:b@c/?token=12345678 authorization: Basic abcdefgh"),
    "ignore-rules": (ignore_rules, b"/a/**/*.[b-d]\n!e\\ \n# f\n[[:alpha:]]?/"),
    "git-index": (
        index_of_git,
        b"DIRC\0\0\0\2\0\0\0\1" + bytes(60) + b"\0\1a\0" + bytes(20),
        b"DIRC\0\0\0\3\0\0\0\1" + bytes(60) + b"\x40\1\x20\0a" + bytes(27),
        b"DIRC\0\0\0\4\0\0\0\2%s\0\1\0a\0%s\0\2\0b\0%s" % (bytes(60), bytes(60), bytes(20)),
    ),
}
_JSON_VALUES = (None, True, 0, -1, 1.5, 1e308, 10**30, "", "a", "\0\ud800", [], {}, [{}], [None])


def with_other_value(data, random):
    """Replace one value in JSON. A change of bytes seldom gives valid JSON of another shape."""
    try:
        holders, places = [top := [json.loads(data)]], []
    except (ValueError, RecursionError):
        return data
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            holders += [holder[key]] if isinstance(holder[key], dict | list) else []
    (holder, key), (other_holder, other_key) = random.choice(places), random.choice(places)
    copied = json.loads(json.dumps(other_holder[other_key]))
    holder[key] = copied if random.random() < 0.3 else random.choice(_JSON_VALUES)
    return json.dumps(top[0], separators=(",", ":")).encode()
