"""The SDK's client classes, which call a model or an agent from Python."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, code_of, invalid
from cortexfs.abi.events import AnyEvent, ApprovalRequest, Delta, Done, Error, Event, Said
from cortexfs.abi.names import check_name
from cortexfs.abi.policy import parse_model_name
from cortexfs.abi.requests import RUN_OPTIONS, Approve, RunOptions, Send
from cortexfs.build_variables import own_variables
from cortexfs.client import model_catalog
from cortexfs.client.object_folders import check_agent
from cortexfs.client.socket import SocketClient
from cortexfs.service.instance import require

# The operations are imported when they are called, since every `@tool` imports the SDK.
if TYPE_CHECKING:
    from cortexfs.operations.results import Applied, Branched, Diff, Synced, Undone
    from cortexfs.operations.sessions import SessionRef

Events = Generator[Event, None, None]
Approver = Callable[[ApprovalRequest], bool]

_decode = msgspec.json.Decoder(AnyEvent).decode


def _collect_answer(events: Events) -> str:
    deltas, said = [], None
    with closing(events):
        for event in events:
            if isinstance(event, Delta):
                deltas.append(event.text)
            elif isinstance(event, Said) and event.role == "assistant":
                said = event.content
            elif isinstance(event, Error):
                raise event.exception()
            elif isinstance(event, Done) and event.status == "cancelled":
                raise CtxError("ECANCELED", "the run was cancelled")
    return "".join(deltas) if said is None else said


class Model:
    """A model to call. `name` is an alias or PROVIDER/NAME.

    `options` takes the keys of the model's `default` file. Each call executes the model's file, so
    the object holds no connection.
    """

    def __init__(
        self,
        name: str = "main",
        *,
        system: str = "",
        options: Mapping[str, str | float] | None = None,
    ) -> None:
        self.name = parse_model_name(name)
        self._flags = [f"--system={system}"] if system else []
        self._flags += [f"-o{key}={value}" for key, value in (options or {}).items()]

    def events(self, prompt: str, *, session: str = "") -> Events:
        """Yield the events of one call, up to its `Done`. Closing the iterator cancels it."""
        command = [model_catalog.resolve(require(), self.name).path, "--json", *self._flags]
        if session:
            command.append(f"--session={session}")
        with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as errors:
            request.write(frames.line({"messages": [{"role": "user", "content": prompt}]}))
            request.seek(0)
            with subprocess.Popen(
                command, stdin=request, stdout=subprocess.PIPE, stderr=errors
            ) as process:
                assert process.stdout
                try:
                    for event in map(_decode, process.stdout):
                        yield event
                        if isinstance(event, Done):
                            return
                    process.wait()
                finally:
                    process.kill()
            errors.seek(0)
            cause, _, remedy = errors.read().decode(errors="replace").strip().partition("\n")
            code = code_of(process.returncode, "EIO")
            raise CtxError(code, cause or "the call ended early", remedy)

    def ask(self, prompt: str, *, session: str = "") -> str:
        """Return the answer. Raise CtxError if the call fails."""
        return _collect_answer(self.events(prompt, session=session))


def checked_options(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - set(RUN_OPTIONS):
        raise invalid(f"there is no option {min(unknown)}", f"they are: {', '.join(RUN_OPTIONS)}")
    given = frames.convert(options, RunOptions, "the options").chosen()
    return {name: given[name] for name in options}


class Agent:
    """An agent to give tasks to. Each run opens its own connection.

    `workspace` is the folder that a new session may access. Without it, the session has none.
    `approve` decides the calls that need the user's approval. Without it, they are denied.
    The other arguments are the options of its runs: `isolate`, `from_ref`, `model`, `check`,
    `allow`, `limits`, `read_only` and `group`. `events` and `ask` take them too, for one run.
    """

    def __init__(
        self,
        name: str,
        *,
        workspace: str | os.PathLike[str] | None = None,
        approve: Approver | None = None,
        isolate: bool | None = None,
        from_ref: str = "",
        **options: Any,
    ) -> None:
        self.name = check_name(name, "agent")
        self._options = checked_options({"isolate": isolate, "from_ref": from_ref, **options})
        self._workspace = "" if workspace is None else os.path.abspath(workspace)
        self._approve = approve

    def events(self, task: str, *, session: str = "", **options: Any) -> Events:
        """Yield the events of one run, up to its `Done`. Closing the iterator cancels the run.

        Without `session`, the run starts a new session, whose name is in the `Start` event.
        """
        instance = require()
        check_agent(instance, self.name)
        send = Send(
            input=task,
            session=session or f"sdk-{os.urandom(6).hex()}",
            workspace=self._workspace,
            env=own_variables(),
            attached=True,
            unattended=not session,
            **(self._options | checked_options(options)),
        )
        with SocketClient(instance.socket(f"agent/{self.name}")) as client:
            client.send(send)
            for event in client.run():
                yield event
                if isinstance(event, ApprovalRequest):
                    approved = self._approve and self._approve(event)
                    answer = Approve(event.run, event.id, "allow_once" if approved else "deny")
                    with suppress(CtxError):  # If the runtime has gone, the next read reports it.
                        client.send(answer)

    def ask(self, task: str, *, session: str = "", **options: Any) -> str:
        """Return the answer. Raise CtxError if the run fails."""
        return _collect_answer(self.events(task, session=session, **options))

    def _ref(self, session: str | None) -> "SessionRef":
        from cortexfs.operations.sessions import SessionRef

        return SessionRef(self.name, session, directory=self._workspace)

    def diff(
        self, session: str | None = None, *, run: str = "", paths: Sequence[str] = ()
    ) -> "Diff":
        """Return what waits in the session's private copy, or else what its last run changed."""
        from cortexfs.operations.diff import diff

        return diff(self._ref(session), run=run, paths=paths)

    def apply(
        self,
        session: str | None = None,
        *,
        paths: Sequence[str] = (),
        ignored: bool = False,
        markers: bool = False,
    ) -> "Applied":
        """Merge the session's private copy into the real tree. A conflict raises CtxError."""
        from cortexfs.operations.apply import apply

        return apply(self._ref(session), paths=paths, ignored=ignored, markers=markers)

    def branch(
        self, name: str, session: str | None = None, *, message: str = "", squash: bool = False
    ) -> "Branched":
        """Put the work of the session's private copy on a new branch."""
        from cortexfs.operations.apply import apply_to_branch

        return apply_to_branch(self._ref(session), name, message=message, squash=squash)

    def sync(self, session: str | None = None) -> "Synced":
        """Merge the real tree's present state into the session's private copy."""
        from cortexfs.operations.copies import sync

        return sync(self._ref(session))

    def discard(self, session: str | None = None) -> None:
        """Drop the session's private copy."""
        from cortexfs.operations.copies import discard

        discard(self._ref(session))

    def undo(self, session: str | None = None, *, run: str = "") -> "Undone":
        """Undo the session's last run or apply."""
        from cortexfs.operations.undo import undo

        return undo(self._ref(session), run=run)
