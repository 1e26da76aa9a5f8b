"""A process that is slow or has gone is an ordinary failure, and is not reported as a bug."""

import socket

import pytest
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.models.shared.key_broker import KeyRequest
from cortexfs.models.shared.proxy import SharedProviderProxy
from cortexfs.service import lifecycle
from cortexfs.service.activation import report
from cortexfs.service.instance import Instance
from cortexfs.service.json_stream import JsonLineStream


@pytest.mark.parametrize("others", [[], [KeyError("a")]])
def test_a_closed_connection_in_a_nursery_is_no_bug_and_hides_none(others, caplog):
    error = ExceptionGroup("", [ExceptionGroup("", [trio.BrokenResourceError()]), *others])
    assert (report(error).status == 70) == ("unexpected error" in caplog.text) == bool(others)


async def test_a_call_fails_plainly_if_the_key_broker_ends_before_it_answers(tmp_path):
    instance = Instance(*(str(tmp_path / name) for name in ("root", "state", "run")))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.shutdown(socket.SHUT_WR)
        broker = JsonLineStream.of(ours)
        with pytest.raises(CtxError, match="the key broker has stopped"):
            await SharedProviderProxy(instance, None, broker)._grant(KeyRequest(broker.peer(), "p"))


def test_a_start_that_takes_too_long_says_so(fresh, monkeypatch):
    fresh.ok("ctx down")
    monkeypatch.setattr(lifecycle, "TIMEOUT_SECONDS", 0)
    monkeypatch.setenv("HOME", str(fresh.home))
    instance = Instance(*map(str, (fresh.root, fresh.state, fresh.runtime)))
    with pytest.raises(CtxError, match="did not come up in 0 seconds"):
        lifecycle.start(instance)
