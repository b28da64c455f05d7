"""The types that stages exchange, and their common base class."""
