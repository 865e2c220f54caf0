from tests.cpp_check.conftest import small

__all__ = ["small"]
