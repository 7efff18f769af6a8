"""Models behind an OpenAI-compatible server, named `PROVIDER:MODEL`."""
