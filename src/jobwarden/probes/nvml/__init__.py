"""NVIDIA GPUs. `source` runs in the caller's process; only its child ever loads the driver's library."""
