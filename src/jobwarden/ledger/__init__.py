"""The SQLite record of runs, readings and actions."""
