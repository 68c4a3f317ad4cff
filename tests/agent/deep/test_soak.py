import pytest

from benchmarks import soak
from tests.support import require


@pytest.mark.live
def test_a_job_survives_each_mode_ended_by_each_signal():
    require("gdb"), require("mpi4py"), require("mpiexec")
    moments, steps = soak.soak(attaches=9, seed=5)
    assert moments.total() == 9
    assert steps > 0
