"""Text classifiers that are sums over windows of characters, and their certifiers."""
