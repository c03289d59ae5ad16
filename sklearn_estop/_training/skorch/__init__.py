"""The skorch net and its callbacks."""
