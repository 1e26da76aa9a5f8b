"""An agent's terminal: ctxterm, the first process of a sandbox, and the viewers outside it."""
