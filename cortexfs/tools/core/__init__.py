"""The shipped tools that run in the sandbox. Each public module here is searched for tools."""
