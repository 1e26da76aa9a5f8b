"""Running an agent's tool calls: policy, approval, and the session's sandbox."""
