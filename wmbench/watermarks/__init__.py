"""A file per scheme, and the keyed hash that they share."""
