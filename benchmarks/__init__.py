"""Benchmarks of ThreadCred against baseline implementations."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path

# A GPU machine often has torch but not ThreadCred installed. In that case, import the package from the repository root.
if find_spec("threadcred") is None:
    _spec = ModuleSpec("threadcred", None, is_package=True)
    _spec.submodule_search_locations = [str(Path(__file__).parents[1])]
    sys.modules["threadcred"] = module_from_spec(_spec)
