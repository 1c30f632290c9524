"""What a cluster wastes and what a policy would free, from the history that it already has."""
