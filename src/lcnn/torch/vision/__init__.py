"""Image classification: datasets, decoding, batching, checkpoints and `ImageClassifier`."""
