"""Running a `transformers` causal LM fast: sampling, log-probs and their gradients. Nothing here knows of rewards."""
