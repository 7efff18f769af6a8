"""Prompts and human text: the built-in corpus, files and hub data sets."""
