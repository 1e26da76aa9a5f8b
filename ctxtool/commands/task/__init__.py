"""Start several tasks, see which need you, and take those that pass.

A task is a session. NAME is the session's name, or AGENT/SESSION where that is ambiguous.
"""
