"""Package discovery. pyproject.toml cannot combine it with `joint.conf`, whose directory is outside `joint`."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["analysis*", "joint*", "vocoder*"]), "joint.conf"])
