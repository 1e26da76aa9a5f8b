"""The Model Context Protocol: calling servers, installing them, and acting as one."""
