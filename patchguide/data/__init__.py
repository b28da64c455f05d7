"""Image decoders, sample manifests, datasets and train/test splits."""
