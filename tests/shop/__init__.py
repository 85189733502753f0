"""An app with tasks and a command, which a test installs through `install_shop`."""

from tests import settings

SHOP = __name__
APPS_WITH_SHOP = [*settings.INSTALLED_APPS, SHOP]
