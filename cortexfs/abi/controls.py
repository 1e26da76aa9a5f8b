"""The table of all control files.

It determines the files of a new object, the validation of a write, `ctx file check` and the
reference page.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import urlsplit

from cortexfs.abi import approval_names, frames, template
from cortexfs.abi.errors import advising, invalid
from cortexfs.abi.limits import CONTROL_BYTES, MIB, too_large
from cortexfs.abi.lines import (
    choice,
    each_line,
    integer,
    many,
    number,
    optional,
    pair,
    settings,
    single,
    size,
    to_text,
    uncommented,
)
from cortexfs.abi.mounts import parse_mount
from cortexfs.abi.names import check_name
from cortexfs.abi.paths import parse_path
from cortexfs.abi.policy import parse_label, parse_model_name, parse_policy

T = TypeVar("T")


def stop_sequences(text: str) -> list[str]:
    """Parse the `stop` option: a JSON list of texts, or one text in which \\n is a line break."""
    remedy = 'write END, or ["a", "b"]'
    if text.startswith('["'):
        with advising(remedy):
            stops = frames.convert(frames.parse(text, "stop"), list[str], "stop")
    else:
        stops = [re.sub(r"\\([nt\\])", lambda m: {"n": "\n", "t": "\t"}.get(m[1], m[1]), text)]
    if len(stops) > 16 or not all(0 < len(stop) <= 256 for stop in stops):
        raise invalid("stop takes up to 16 texts of 1 to 256 characters", remedy)
    return stops


def _parse_stop(text: str) -> str:
    stop_sequences(text)
    return text


DRIVERS = ("debug", "openai-chat", "openai-responses", "anthropic", "gemini")
RUN_LIMITS = {"steps": 200, "seconds": 3600.0, "tokens": 10_000_000, "cost": 20.0, "idle": 300.0}
# The minimums leave room for the sandbox's own processes. Linux has at most 2**22 process ids.
SANDBOX_LIMITS = {"memory": size(128 * MIB), "processes": integer(16, 2**22), "tmp": size(MIB)}
TSH_CONFIG = {"max_loaded_tools": 64, "cache_capacity": 32, "window_percent": 1}
MODEL_OPTIONS: dict[str, Callable[[str], Any]] = {
    "temperature": number(0, 2),
    "top_p": number(0, 1),
    "max_tokens": integer(1),
    "effort": choice("none", "minimal", "low", "medium", "high", "xhigh", "max"),
    "seed": integer(0),
    "stop": _parse_stop,
}
_HIDE = """\
# Workspace files that the agent cannot read, in the syntax of .gitignore.
*.env
.env
.env.*
.env[-_~]*
[#].env*
*.env~
*.env.bak
*.env.local
.dev.vars
.dev.vars.*
!.dev.vars.example
!.env*example
!.env*sample
!.env*template
!example.env
!sample.env
!template.env
.envrc
.netrc
.git-credentials
.pgpass
.vault-token
.terraformrc
credentials.tfrc.json
**/.cargo/credentials
**/.cargo/credentials.toml
**/.gem/credentials
**/.kube/config
kubeconfig
*.kubeconfig
_netrc
.htpasswd
.my.cnf
.s3cfg
.boto
.dockercfg
.vault_pass*
.vault-pass*
.secrets
secrets.json
secrets.toml
secrets.yaml
secrets.yml
secrets.*~
secrets.*.bak
credentials.json
credentials.json~
credentials.json.bak
.credentials.json
client_secret*.json
service[-_]account*.json
*.tfstate
*.tfstate.*
*.pem
*.key
*.p12
*.pfx
*.ppk
*.jks
*.keystore
!debug.keystore
*.keytab
*.kdbx
id_rsa
id_dsa
id_ecdsa
id_ed25519
id_*_sk
.ssh/
.gnupg/
.aws/
# These are masked only if they hold a credential.
.npmrc
.yarnrc
.yarnrc.yml
bunfig.toml
.pypirc
pip.conf
gradle.properties
*.tfvars
*.tfvars.json
**/.docker/config.json
**/.m2/settings.xml
"""


@dataclass(frozen=True)
class Control(Generic[T]):
    """The definition of one control file: its name, parser, documentation and default text."""

    name: str
    parse: Callable[[str], T]
    doc: str
    default: str = ""
    form: Literal["lines", "text", "json"] = "lines"
    names: Literal["user", "group", None] = None
    """Set if the value is a uid or gid. Only root may name one other than its own."""

    def load(self, data: bytes) -> T:
        """Parse the file's bytes, or raise a CtxError that says why they are invalid."""
        if len(data) > CONTROL_BYTES:
            raise too_large("a control file", CONTROL_BYTES)
        return self.parse(to_text(data))


def _name_of(kind: str) -> Callable[[str], str]:
    return lambda text: check_name(text, kind)


def _model_ref(text: str) -> str:
    return parse_model_name(text.removeprefix("model/"))


def _words(parse: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    """Return a parser for items that are separated by newlines, spaces or commas."""
    lines = many(lambda line: [parse(word) for word in line.replace(",", " ").split()])
    return lambda text: tuple(item for line in lines(text) for item in line)


def _uncommented_variable(line: str) -> str:
    """Remove a comment, but not a `#` inside a value's quotes."""
    quoted = re.match(r"""[^=#]*=\s*(["']).*?\1(?=\s*$|\s+#)""", line)
    return quoted[0].strip() if quoted else uncommented(line)


def _parse_variables(text: str) -> tuple[tuple[str, str], ...]:
    return tuple(each_line(text, _parse_variable, _uncommented_variable))


def _parse_variable(line: str) -> tuple[str, str]:
    key, value = pair(line.removeprefix("export "))
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key):
        raise invalid(f"{key[:40]!r} cannot name a variable")
    if len(value) > 32_000:
        raise invalid(f"the value of {key} is longer than 32000 characters")
    if value.startswith(("'", '"')) and value[0] not in value[1:]:
        raise invalid(f"the value of {key} has no closing quote", "close it on the same line")
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return key, value[1:-1] if quoted else value


def _parse_tool_path(text: str) -> tuple[str, ...]:
    def folder(entry: str) -> str:
        if not re.match(r"/|\$CTX_(ROOT|HOME)/", entry) or ".." in entry.split("/"):
            raise invalid("a folder must start with /, $CTX_ROOT/ or $CTX_HOME/, without ..")
        return entry

    lines = each_line(text, lambda line: [folder(entry) for entry in line.split(":") if entry])
    return tuple(entry for line in lines for entry in line) or ("$CTX_ROOT/tool", "$CTX_HOME/tool")


def _parse_pattern(line: str) -> str:
    if line == "!" or line.endswith("\\"):
        raise invalid("the pattern is unfinished")
    return line


def _parse_schema(text: str) -> dict[str, Any]:
    schema = frames.parse_object(text, "the schema") if text.strip() else {"type": "object"}
    if schema.get("type", "object") != "object":
        raise invalid('a tool takes an object, so its schema needs "type": "object"')
    return schema


def _parse_entry(line: str) -> tuple[str, str]:
    kind, _, argument = line.partition(" ")
    kinds = choice("core", "runtime", "python", "exec", "mcp")
    return kinds(kind), check_name(argument.strip(), "module or file")


def parse_url(text: str) -> str:
    """Validate a provider's base URL, and return it without a trailing slash."""
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s\x00-\x1f\x7f]", text):
        raise invalid("that is not an http or https URL", "write it like http://127.0.0.1:8080/v1")
    if "@" in url.netloc or url.query or url.fragment:
        raise invalid(
            "a base URL holds no password or query, since anyone can read it",
            "store a key with: ctx provider secret set NAME",
        )
    return text.rstrip("/")


def _parse_file(text: str) -> str:
    if not text.startswith("/"):
        raise invalid("the path must start with /")
    return text


def _parse_command(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text, comments=True))
    except ValueError as error:
        raise invalid(f"that is not a command line: {str(error).lower()}") from None


def _parse_api_version(text: str) -> str:
    if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        raise invalid(f"{text[:40]!r} is not a version", "write it like 2023-06-01")
    return text


def _format_settings(values: dict[str, Any], comment: str = "") -> str:
    return "".join(f"{comment}{key}={value:.15g}\n" for key, value in values.items())


_PRICES = ("input", "output", "cached", "cache_write", "cache_write_hour")
_LONG_PRICES = ("long_input", "long_output")
_TIERS = ("fast", "priority", "flex", "batch")
_ID = integer(0, 2**32 - 2)
_POLICY_DOC = "If this file has any rule, an agent also needs a rule here."


class ProviderFile:
    """The control files of a provider."""

    driver = Control("driver", single(choice(*DRIVERS), "openai-chat"), "Its API format.")
    url = Control("url", single(parse_url, ""), "The base URL.")
    options = Control(
        "options",
        settings(
            token_field=choice("max_tokens", "max_completion_tokens"),
            connect_timeout=number(0.001),
            silence_timeout=number(0.001),
            content_timeout=number(0.001),
            retries=integer(0, 100),
            preset=_name_of("preset"),
            seed_field=choice("seed", "random_seed"),
            json=choice("schema", "object", "prompt"),
            pdf=choice("file", "text"),
            key_header=choice("authorization", "x-api-key", "api-key", "x-goog-api-key"),
            api_version=_parse_api_version,
            cache=choice("on", "off"),
            stream_usage=choice("on", "off"),
            alternate=choice("on", "off"),
            idle=number(0),
            **SANDBOX_LIMITS,
        ),
        "`KEY=VALUE` settings of the connection.",
    )
    gguf = Control(
        "gguf", single(_parse_file, ""), "A model file to serve with llama.cpp, instead of a URL."
    )
    server = Control("server", _parse_command, "The `llama-server` for `gguf`, with its arguments.")


class ModelFile:
    """The control files of a model."""

    id = Control("id", single(str, ""), "The provider's own id; empty for the model's name.")
    driver = Control(
        "driver", single(choice(*DRIVERS), ""), "API format; empty for the provider's."
    )
    cap = Control("cap", _words(_name_of("capability")), "What it can do, such as `tools`.")
    default = Control(
        "default", settings(**MODEL_OPTIONS), f"`KEY=VALUE`: {', '.join(MODEL_OPTIONS)}."
    )
    window = Control("window", optional(integer(1)), "The context size in tokens, if known.")
    max_output = Control("max_output", optional(integer(1)), "Its longest answer in tokens.")
    input = Control(
        "input", _words(choice("text", "image", "pdf")), "`text`, `image`, `pdf`; empty if unknown."
    )
    price = Control(
        "price",
        settings(
            long_after=integer(0),
            search=number(0),
            **dict.fromkeys((*_PRICES, *_LONG_PRICES, *_TIERS), number(0)),
        ),
        f"`KEY=VALUE`, for a million tokens: {', '.join(_PRICES)}."
        " long_input and long_output hold for more than long_after tokens of input."
        f" search is for a thousand web searches. {', '.join(_TIERS)} are factors for those tiers.",
    )
    limits = Control(
        "limits",
        settings(tokens=integer(0), cost=number(0)),
        "`KEY=VALUE`, for each user and day: tokens, cost.",
    )
    base = Control("base", single(_model_ref, ""), "For a saved prompt, the model that answers.")
    system = Control(
        "system.md", str.strip, "The system prompt of a call without one.", form="text"
    )
    schema = Control(
        "schema",
        lambda text: frames.parse_object(text, "the schema") if text.strip() else None,
        "The JSON Schema of a call without one.",
        form="json",
    )
    fallback = Control("fallback", many(_model_ref), "Models to try next, in order.")
    policy = Control("policy", parse_policy, _POLICY_DOC)


class AgentFile:
    """The control files of an agent."""

    owner = Control("owner", optional(_ID), "The uid that may edit the agent.", names="user")
    uid = Control("uid", optional(_ID), "The uid it runs as; empty for the caller's.", names="user")
    gid = Control("gid", optional(_ID), "Its group; empty for the caller's.", names="group")
    groups = Control("groups", _words(_ID), "Its supplementary groups.", names="group")
    label = Control("label", single(parse_label, ""), "Its subject in policy; empty for `NAME_t`.")
    root = Control("root", single(parse_path, ""), "A root filesystem; empty for the host's /usr.")
    cwd = Control("cwd", single(parse_path, ""), "Its working directory; empty for the caller's.")
    mount = Control("mount", many(parse_mount), "`SOURCE TARGET ro|rw [OPTIONS]` lines.")
    path = Control(
        "path", _parse_tool_path, "Its folders of tools.", "$CTX_ROOT/tool\n$CTX_HOME/tool\n"
    )
    model = Control("model", single(_model_ref, "main"), "An alias or PROVIDER/NAME.", "main\n")
    policy = Control("policy", parse_policy, "What it may do.")
    system = Control("system.md", str.strip, "Its instructions.", form="text")
    template = Control(
        "prompt.template.md",
        template.parse_template,
        f"The system prompt, with the placeholders {', '.join(template.PLACEHOLDERS)}.",
        template.DEFAULT,
        form="text",
    )
    env = Control("env", _parse_variables, "`KEY=VALUE` variables of the sandbox.")
    hide = Control("hide", many(_parse_pattern), "Workspace patterns that are masked.", _HIDE)
    limits = Control(
        "limits",
        settings(
            steps=integer(1),
            seconds=number(0.001),
            tokens=integer(1),
            cost=number(0),
            idle=number(0),
            jobs=integer(1),
            **SANDBOX_LIMITS,
        ),
        "`KEY=VALUE`: steps, seconds, tokens and cost of a run; idle seconds before sleep;"
        " jobs at once; memory, processes and tmp of a sandbox.",
        "# The defaults. That of cost holds only where the model has a price.\n"
        + _format_settings(RUN_LIMITS, "# ")
        + "# The defaults of jobs, memory, processes and tmp depend on the machine.\n",
    )
    check = Control("check", str.strip, "The `--check` of a run that names none.", form="text")
    program = Control(
        "program",
        _parse_command,
        "A command that does each task in place of our loop, such as `claude`; empty for ours.",
        form="text",
    )
    login = Control(
        "login",
        _words(_name_of("program")),
        "Coding agents that sign in by themselves, such as `claude`, and get no models of ours.",
    )
    isolate = Control(
        "isolate",
        single(choice("off", "on", "full"), "off"),
        "`on` gives each new session a private copy of its workspace; `full` also copies"
        " the large ignored folders, which copies otherwise share.",
    )
    capture = Control(
        "capture", single(choice("on", "off"), "on"), "`off` keeps its runs out of memory."
    )
    approval = Control(
        "approval",
        _words(approval_names.parse_name),
        "Tools that need approval. `NAME?` is one that need not be installed yet.",
    )
    pin = Control("pin", _words(_name_of("tool")), "Tools pinned in a new session.")
    parent = Control("parent", single(_name_of("agent"), ""), "The agent that limits its rights.")


class ToolFile:
    """The control files of a tool."""

    description = Control("description", str.strip, "What it does, for the model.", form="text")
    schema = Control("schema", _parse_schema, "The JSON Schema of its input.", form="json")
    cap = Control(
        "cap",
        _words(choice("direct", "readonly")),
        "`direct`: the user may run it outside an agent. `readonly`: it changes nothing.",
    )
    policy = Control("policy", parse_policy, _POLICY_DOC)
    entry = Control(
        "entry",
        optional(_parse_entry),
        "Where its code is; empty for an executable beside the folder.",
    )
    timeout = Control(
        "timeout",
        single(number(0.001, 86400), 120.0),
        "The time limit of a call in seconds; empty for 120.",
    )


class TshFile(ToolFile):
    """The control files of tsh, which has one more than other tools."""

    config = Control(
        "config",
        settings(
            max_loaded_tools=integer(1, 4096),
            cache_capacity=integer(1, 4096),
            window_percent=integer(1, 100),
        ),
        f"`KEY=VALUE`: {', '.join(TSH_CONFIG)}.",
        _format_settings(TSH_CONFIG),
    )


def _table(*classes: type) -> dict[str, Control[Any]]:
    values = (value for files in classes for value in vars(files).values())
    return {value.name: value for value in values if isinstance(value, Control)}


TABLES = {
    "provider": _table(ProviderFile),
    "model": _table(ModelFile),
    "agent": _table(AgentFile),
    "tool": _table(ToolFile),
    "tsh": _table(ToolFile, TshFile),
}
