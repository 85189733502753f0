from .monitoring.checks import Health, Kind
from .monitoring.health import check, status

__all__ = ["Health", "Kind", "check", "status"]
