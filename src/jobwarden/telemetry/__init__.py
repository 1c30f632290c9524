"""The agents' readings, from Prometheus or scraped directly."""
