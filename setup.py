"""Find the packages. pyproject.toml cannot, as the top-level directories are installed under `threadcred`."""

from setuptools import find_packages, setup

packages = find_packages(include=["migrations*", "models*", "services*", "stream*"])
setup(packages=[f"threadcred.{name}" for name in ("extension", *packages)])
