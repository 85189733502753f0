"""The life of a job. Each change of its state has a module."""
