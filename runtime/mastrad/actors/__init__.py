"""Actors on trio: supervision, mailboxes and pools."""
