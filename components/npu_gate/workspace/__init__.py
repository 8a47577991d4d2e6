"""What the stages work in: the context, the model's artifact, the cache and the output folder."""
