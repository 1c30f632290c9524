"""Reports, digests and stored summaries: what follows a job's end, and decides nothing."""
