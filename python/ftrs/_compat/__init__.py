"""fastText's private names, and standing in for its package."""
