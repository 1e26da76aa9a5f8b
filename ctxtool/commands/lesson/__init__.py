"""Find, review and teach lessons, which are added to prompts."""
