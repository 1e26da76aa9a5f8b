"""What source files define, import and call. Text goes in; nothing here opens a file."""
