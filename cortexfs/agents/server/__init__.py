"""The runtime's process: it accepts connections and answers each kind of request."""
