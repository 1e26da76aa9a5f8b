"""What a user can do with sessions, for every front end: the commands, the REPL and the SDK.

A function here takes plain values and returns a struct. It never prints. It refuses by CtxError.
"""
