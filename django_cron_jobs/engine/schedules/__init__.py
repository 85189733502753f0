"""The life of a schedule. Each change of its state has a module."""
