"""Converts any input to streams for the core: sources.py opens them, corpus.py reads them."""
