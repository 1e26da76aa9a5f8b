"""What a sandbox shows of the caller's toolchains: programs, caches and settings."""
