"""Find what source files define, import and call. Callers pass in text; no file is opened here."""
