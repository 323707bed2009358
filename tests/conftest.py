import os

import pytest
from support import make_store, write_dataset

# Test files run side by side, and tiny networks gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    return make_store(write_dataset(root / "images"), root / "store")


def pytest_collection_modifyitems(items):
    """The longest files go first, so that none is left running alone at the end."""
    longest = {
        f"test_{name}.py" for name in ("slurm", "keeping_runs", "workflow", "upgrade", "fit")
    }
    items.sort(key=lambda item: item.path.name not in longest)
