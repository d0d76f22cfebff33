from tests.classroom.conftest import course, sums

__all__ = ["course", "sums"]
