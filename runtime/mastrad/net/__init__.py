"""Sockets, the HTTP client and server-sent events. They know nothing of models."""
