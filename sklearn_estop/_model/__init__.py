"""What a fitted model is, and how it predicts. Knows nothing of optimizers or skorch."""
