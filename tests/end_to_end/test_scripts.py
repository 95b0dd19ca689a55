"""The build scripts, on systems that stand-ins for their tools make up."""

import pytest
from conftest import ROOT


@pytest.mark.parametrize(
    ("tool", "says", "check", "complaint"),
    [
        ("cmake", "cmake version 3.22.1", "check_build_tools", "CMake 3.25, and this system has 3.22.1"),
        ("c++", "11", "check_build_tools", "GCC 12, and this system has 11"),
        ("getconf", "glibc 2.43", "check_glibc_suits_cuda", "glibc 2.43"),
        ("getconf", "glibc 2.39", "check_glibc_suits_cuda", None),
    ],
)
def test_a_system_that_cannot_build_is_told_of_conda(work, tool, says, check, complaint):
    script = f"unset CXX; source {ROOT}/scripts/common.sh; {tool}() {{ echo {says}; }}; {check}"
    shell = work.spawn("bash", "-euo", "pipefail", "-c", script)
    err = shell.communicate(timeout=60)[1]
    assert shell.returncode == (1 if complaint else 0)
    assert not complaint or (complaint in err and "environment.yml" in err)
