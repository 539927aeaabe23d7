"""A local model that needs no key or server, and an adapter that sends plain requests."""
