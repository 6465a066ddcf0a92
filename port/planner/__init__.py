"""Memory budgets."""
