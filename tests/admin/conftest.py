import pytest
from django.contrib.auth.models import Permission, User

from .support import Operator


@pytest.fixture
def operator(db):
    return Operator(User.objects.create_superuser("ada"))


@pytest.fixture
def colleague(db):
    return Operator(User.objects.create_superuser("bob"))


@pytest.fixture
def operator_with(db):
    def make(*codenames):
        user = User.objects.create_user("+".join(codenames), is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return Operator(user)

    return make
