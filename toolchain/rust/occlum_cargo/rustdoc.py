"""The rustdoc that Cargo sees. The real one passes these options on to rustc when it builds a documentation test."""

import os

from .codegen import PLAN_VARIABLE
from .commands import become
from .options import Options
from .tools import Session


def main(arguments: list[str]) -> int:
    session = Session.inherited()
    options = Options(arguments)
    if options.is_for_host:
        become(session.rustdoc, arguments)
    plan = options.plan(session)._replace(cache=None)
    become(session.rustdoc, [*arguments, *options.additions(session)], {**os.environ, PLAN_VARIABLE: plan.encode()})
