"""Fixtures for the tests and benchmarks: private instances, users, terminals and providers."""
