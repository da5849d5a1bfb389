import pytest

from tests import factories


@pytest.fixture
def researcher(project):
    return factories.make_member(project, "researcher")


@pytest.fixture
def admin(project):
    return factories.make_member(project, "admin")
