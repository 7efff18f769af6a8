"""A file per attack, and what the paraphrasing ones share."""
