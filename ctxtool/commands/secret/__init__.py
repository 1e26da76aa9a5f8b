"""Store credentials that agents can use, but never see."""
