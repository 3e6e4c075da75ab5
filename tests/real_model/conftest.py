"""One model server for all the tests here."""

from tests.support.real_model import real_model

__all__ = ["real_model"]
