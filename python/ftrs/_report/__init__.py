"""Computes, saves and renders the parts of a `Report`."""
