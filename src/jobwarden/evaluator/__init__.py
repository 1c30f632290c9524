"""The central daemon's cycle and its enforcer."""
