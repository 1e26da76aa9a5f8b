"""The bubblewrap sandbox.

`build_spec` turns a policy into a `SandboxSpec`, `bwrap_arguments` lays that out for bwrap,
`launch` starts bwrap, and `process` talks to what runs inside.
"""
