"""Detection of images that are copies of one another, from their pixels."""
