import ares_kernel
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_for


def test_the_public_surface_is_the_designed_one():
    public = {"callback", "time_limit", "PolicyViolation", "CellTimeout", "LimitExceeded", "CellCrashed"}
    assert set(ares_kernel.__all__) == public | {"code_rules", "check_rules", "RuleBroken", "run_cell"}
    assert not issubclass(ares_kernel.CellTimeout, Exception)


def test_a_violation_is_also_the_error_that_python_would_raise():
    reading = error_for(wording.blocked("files", "read", "a.txt", "a.txt"))
    importing = error_for(wording.blocked("imports", "import", "scipy", "scipy"))
    assert all(isinstance(error, ares_kernel.PolicyViolation) for error in (reading, importing))
    assert isinstance(reading, PermissionError) and isinstance(ares_kernel.PolicyViolation("no"), PermissionError)
    assert isinstance(importing, ModuleNotFoundError)
