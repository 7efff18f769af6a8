"""Language models: loading, the decode loop, and the batching and caching of calls."""
