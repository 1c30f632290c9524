"""AMD Instinct GPUs, from sysfs. `source` runs in the caller's process; only its child reads the driver's files."""
