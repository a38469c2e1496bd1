"""Clients of a daemon, for blocking code and for trio and asyncio."""

from mastrad.client.remote import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
