"""Drop the changes in a session's private copy.

The session stays. Its next run starts from a new copy of the real tree.
"""

import argparse

from cortexfs.host.console import say
from ctxtool.common import copies, session_args


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)


def run(args: argparse.Namespace) -> None:
    copy = copies.required(args)
    agent, sessions = session_args.agent_sessions(args)
    session = sessions.session(copy.session)
    copies.release(agent, session)
    if session.settings().copy != copy.id:  # Its session was removed by hand.
        copy.remove()
    elif copy.is_made:
        with copy.unmounted():
            copy.clear()
        session.add_notice("The user discarded your copy. It is as the real tree is, again.")
    say(f"discarded the copy of {copy.agent}/{copy.session}")
