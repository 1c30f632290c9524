"""Mail and the webhook."""
