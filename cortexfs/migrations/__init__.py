"""Convert a state directory of an older format, so that all other code knows only the newest."""
