"""`EarlyStoppingCV`: one ordinary run for each fold, and what is made of them together."""
