"""The shipped tools that run in the runtime. `bootstrap` searches every module here."""
