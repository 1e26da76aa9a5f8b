"""The page's HTTP server, and its routes."""

import asyncio
import json
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import FRAME_BYTES, too_large
from cortexfs.operations.task_watch import TaskWatch
from cortexfs.service.activation import report
from cortexfs.web import form_actions, review, views
from cortexfs.web.page_access import API, AccessCheck
from cortexfs.web.rendering import render

_STATIC = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
_VIEWS: dict[str, Callable[[QueryParams], str]] = {
    "tasks": views.tasks,
    "steps": views.steps,
    "review": review.page,
    "lines": review.more_lines,
    "terminal": views.terminal,
    "request": views.request,
    "compare": review.comparison,
    "usage": views.usage,
    "inbox": views.inbox,
}
# Changes come in bursts, as while a model's answer streams.
_EVENT_PAUSE_SECONDS = 0.05
_DOWN_POLL_SECONDS = 0.5


def _html(text: str, status: int = 200) -> Response:
    # A file's name may hold bytes that are not UTF-8.
    return Response(text.encode("utf-8", "backslashreplace"), status, media_type="text/html")


def _view(request: Request) -> Response:
    try:
        if not (view := _VIEWS.get(request.path_params["name"])):
            raise CtxError("ENOENT", "there is no such page")
        return _html(view(request.query_params))
    except Exception as error:
        return _html(render("failure.html", error=report(error)), 400)


def _summary(request: Request) -> Response:
    try:
        return JSONResponse(views.summary(request.query_params))
    except Exception as error:
        return JSONResponse({"error": report(error).code}, 400)


async def _read_fields(request: Request) -> dict[str, Any]:
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > FRAME_BYTES:
            raise too_large("the form", FRAME_BYTES)
    return frames.parse_object(bytes(data), "the form")


async def _act(request: Request) -> Response:
    try:
        fields = await _read_fields(request)
        result = await run_in_threadpool(form_actions.perform, request.path_params["name"], fields)
    except Exception as error:
        result = form_actions.ActionResult(str(report(error)), is_ok=False)
    answer = {"ok": result.is_ok, "go": result.go, "html": render("result.html", result=result)}
    # Escapes keep a name that is not UTF-8 from failing the answer.
    return Response(json.dumps(answer), 200 if result.is_ok else 400, media_type="application/json")


async def _changes(watch: TaskWatch) -> AsyncIterator[str]:
    """Yield an event at the start, and after each change. The page then asks for what it shows."""
    loop, is_readable, was_up = asyncio.get_running_loop(), asyncio.Event(), True
    try:
        while True:
            try:
                await run_in_threadpool(watch.renew)
            except (CtxError, OSError):
                if was_up:
                    yield "data: down\n\n"
                was_up = False
                await asyncio.sleep(_DOWN_POLL_SECONDS)
                continue
            was_up = True
            yield "data: changed\n\n"
            await asyncio.sleep(_EVENT_PAUSE_SECONDS)
            is_readable.clear()
            loop.add_reader(watch, is_readable.set)
            try:
                await is_readable.wait()
            finally:
                loop.remove_reader(watch)
    finally:
        watch.close()


def _events(request: Request) -> Response:
    try:
        followed = (
            views.task_named(request.query_params) if "task" in request.query_params else None
        )
        return StreamingResponse(_changes(TaskWatch(followed)), media_type="text/event-stream")
    except (CtxError, OSError) as error:
        return Response(report(error).cause, 400, media_type="text/plain")


def _file(request: Request) -> Response:
    """Every other path gets the empty page, whose script then fetches what the path names."""
    return FileResponse(_STATIC.get(request.path_params["name"], _STATIC["page.html"]))


class _QuietServer(uvicorn.Server):
    """uvicorn's own loop wakes ten times a second, and at a signal waits for the event streams."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await asyncio.Event().wait()


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise CtxError("EBUSY", cause, "choose another, or leave out --port") from None


def serve(listener: socket.socket, token: str) -> None:
    """Serve the page until a signal ends this process."""
    routes = [
        Route(f"{API}view/{{name}}", _view),
        Route(f"{API}summary", _summary),
        Route(f"{API}events", _events),
        Route(f"{API}do/{{name}}", _act, methods=["POST"]),
        Route("/{name}", _file),
        Route("/", lambda request: FileResponse(_STATIC["page.html"])),
    ]
    config = uvicorn.Config(
        AccessCheck(Starlette(routes=routes), token),
        loop="asyncio",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    # An operation that is cut off finishes at its next use, so nothing needs to wait for one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_QuietServer(config).serve([listener]))
