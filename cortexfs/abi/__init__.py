"""The names, grammars and frames of the public interface. Nothing here does I/O."""
