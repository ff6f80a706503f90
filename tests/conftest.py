import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("SENSORFIT_TEST_DATA")
    if not folder:
        pytest.skip("needs the public recordings: set SENSORFIT_TEST_DATA to their folder")
    return Path(folder)
