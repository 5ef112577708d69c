from models.conftest import _seed  # noqa: F401
