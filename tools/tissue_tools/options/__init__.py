"""Option groups and parameter types that several tools have in common."""
