"""The contracts of watermarks, attacks and metrics, and the registry that finds them."""
