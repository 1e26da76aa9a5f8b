"""The page of `ctx web`. It has no rule of its own: it calls `operations`, as the commands do."""
