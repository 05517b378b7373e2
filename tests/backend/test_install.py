import re

from hatchling.metadata.core import ProjectMetadata
from packaging.requirements import Requirement

from tests.support import ROOT


def requirements(*extras):
    """By name, all that these extras install, with the extras that they include."""
    project = ProjectMetadata(str(ROOT), None).core
    lines = [*project.dependencies, *(line for extra in extras for line in project.optional_dependencies[extra])]
    return {requirement.name: requirement for requirement in map(Requirement, lines)}


def test_libtpu_may_be_any_patch_release_of_the_one_that_torch_xla_was_built_for():
    accepted = requirements("tpu")["libtpu"].specifier.filter(["0.0.20", "0.0.21", "0.0.21.1", "0.0.22"])
    assert list(accepted) == ["0.0.21", "0.0.21.1"]
    assert "libtpu" in requirements("plan")


def test_the_tests_install_jax_and_no_libtpu():
    (extras,) = re.findall(r"^use_environment (\S+)", (ROOT / "scripts" / "test.sh").read_text(), re.M)
    installed = requirements(*extras.split(","))
    assert {"torch-xla", "jax"} <= installed.keys() and "libtpu" not in installed
    assert not installed["torch-xla"].extras and not installed["jax"].extras  # each has one that brings libtpu
