"""Tools: finding them, the `@tool` decorator, the call protocol, and the shipped ones."""
