"""A service takes connections for as long as it has work, and then ends."""

import trio

from cortexfs.service.activation import IdleTimer


async def test_work_that_comes_as_the_time_runs_out_keeps_the_service_accepting(autojump_clock):
    timer, accepted = IdleTimer(lambda: 0), []
    sender, connections = trio.open_memory_channel(2)

    async def accept_work():
        if not accepted:
            with trio.CancelScope(shield=True):  # As an accept that has already succeeded.
                await trio.sleep(6)
            assert timer.has_run_out
            timer.retain()
            accepted.append("first")
        async for connection in connections:
            accepted.append(connection)
            timer.release()

    sender.send_nowait("second")
    await timer.run(accept_work)
    assert accepted == ["first", "second"]
