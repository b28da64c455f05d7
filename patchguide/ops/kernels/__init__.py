"""Device-specific forms of operations, each with the signature of its torch reference."""
