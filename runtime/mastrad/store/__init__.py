"""All that is stored, in SQLite. No other package holds SQL.

Queries are in the dialect that PostgreSQL shares, except for the schema and the word index.
"""
