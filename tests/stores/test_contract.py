from functools import partial

import pytest

from opencode_rx import stores
from opencode_rx.testing import StoreContract


@pytest.mark.parametrize("store_url", ["memory", "sqlite", "redis", "cluster"], indirect=True)
class TestStore(StoreContract):
    @pytest.fixture
    def connect(self, store_url):
        return partial(stores.open, store_url)
