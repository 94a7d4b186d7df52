"""Everything else about the package is in pyproject.toml."""

import shutil

from setuptools import setup
from setuptools.command.build import build


class FreshBuild(build):
    """setuptools would ship what an earlier build left behind, such as a deleted migration."""

    def run(self) -> None:
        shutil.rmtree(self.build_lib, ignore_errors=True)
        super().run()


setup(cmdclass={"build": FreshBuild})
