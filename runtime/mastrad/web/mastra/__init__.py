"""The routes under `/api` that Mastra's client calls."""
