"""wmbench inside other libraries."""
