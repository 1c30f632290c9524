"""A simulated scheduler and GPUs behind the real Protocols."""
