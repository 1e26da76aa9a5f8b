"""The bubblewrap sandbox.

`build_spec` turns a policy into a `SandboxSpec`, `plan` turns that into bwrap's arguments,
`launch` starts bwrap, and `process` talks to what runs inside.
"""
