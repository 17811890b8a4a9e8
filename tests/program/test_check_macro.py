import subprocess

import pytest
from conftest import BUILD, SOURCE

ORDERS = sorted(file.stem for file in (SOURCE / "tests/check_macro").glob("*.cpp"))


@pytest.mark.parametrize("order", ORDERS)
def test_a_failing_check_fails_normally(order):
    done = subprocess.run([BUILD / "bin/check_macro", order], capture_output=True, text=True, check=False)
    assert done.returncode > 0
    assert "CHECK( 1 + 1 == 3 )" in done.stdout
    assert "assertions: 2 | 1 passed | 1 failed" in done.stdout
