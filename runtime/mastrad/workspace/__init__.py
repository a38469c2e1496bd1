"""Files and a shell for agents: providers, their sandboxes, and the tools that use them."""
