"""Keeps each run's usage in the ledger, at its own pace. It decides nothing, and no cycle waits for it."""
