"""The schemas of the two config files, and their loader."""
