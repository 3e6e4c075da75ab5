import pytest

from tests.support.console import Visitor
from tests.support.servers import ADMIN_TOKEN


@pytest.fixture
def console(farebox):
    """Signed in as the admin."""
    visitor = Visitor(farebox, ADMIN_TOKEN)
    yield visitor
    visitor.http.close()
