"""Models and embedders: their interfaces, the providers' APIs, retries and prices."""
