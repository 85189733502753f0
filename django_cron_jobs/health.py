from .monitoring.health import Health, Kind, check, status

__all__ = ["Health", "Kind", "check", "status"]
