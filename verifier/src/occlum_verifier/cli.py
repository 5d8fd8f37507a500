"""The occlum-verify command."""

import argparse
import gc
import io
import json
import os
import signal
import sys
import time
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from . import files, signature, zydis
from .disassembly import MAX_FORMS, Progress
from .errors import Rejection, Unusable
from .forms import FormTable
from .verdicts import VARIABLE, Verdicts
from .verify import GUARD_KINDS, Verdict, Violation, check_shape, verify

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


class Status(IntEnum):
    """A file's verdict. The exit status is the highest among the files."""

    ACCEPTED = 0
    REJECTED = 1
    UNREADABLE = 2


class Report(NamedTuple):
    status: Status
    message: str
    guard_kind: int | None = None
    signed: bool = False
    violation: Violation | None = None

    def to_json(self, path: str) -> str:
        rejection = None
        if self.violation:
            rule = self.violation.rule
            rejection = {"stage": rule.stage, **self.violation._asdict(), "rule": rule.title}
        return json.dumps(
            {
                "file": path,
                "verdict": self.status.name.lower(),
                "message": self.message,
                "guards": GUARD_KINDS[self.guard_kind].name if self.guard_kind else None,
                "signed": self.signed,
                "rejection": rejection,
            }
        )


class ProgressLine:
    """Shows how far a file has got, if stderr is a terminal and the file takes long enough to wonder."""

    _DELAY_SECONDS = 0.3
    _ERASE = "\r\x1b[K"

    def __init__(self, path: str) -> None:
        self._path = path
        self._show_from = time.monotonic() + self._DELAY_SECONDS
        self._shown = False

    def update(self, fraction: float) -> None:
        if time.monotonic() >= self._show_from and sys.stderr.isatty():
            print(f"{self._ERASE}verifying {self._path}: {fraction:.0%}", end="", file=sys.stderr, flush=True)
            self._shown = True

    def erase(self) -> None:
        if self._shown:
            print(self._ERASE, end="", file=sys.stderr, flush=True)


class Judge:
    """Verifies the files of one run. Files have many forms in common, so they share the decoding."""

    def __init__(self, force: bool) -> None:
        self._forms = FormTable()
        self._verdicts = Verdicts(os.environ[VARIABLE]) if os.environ.get(VARIABLE) and not force else None

    def verify(self, file: bytes, progress: Progress) -> Verdict:
        if self._verdicts and self._verdicts.has(file):
            return Verdict(check_shape(file).guard_kind, None)
        if self._forms.count > MAX_FORMS // 2:
            self._forms = FormTable()
        verdict = verify(file, progress, self._forms)
        if self._verdicts and not verdict.violation:
            self._verdicts.add(file)
        return verdict


def _process(path: str, judge: Judge, key: "Ed25519PrivateKey | None", force: bool, progress: Progress) -> Report:
    try:
        contents = files.read_program(path)
        # The loader takes such a file as it is, so no verdict could add to what it may do.
        if key and not force and (guard_kind := signature.signed_kind(contents, key)) in GUARD_KINDS:
            return Report(Status.ACCEPTED, "unchanged since it was signed", guard_kind, signed=True)
        file = signature.strip_trailer(contents)
        guard_kind, violation = judge.verify(file, progress)
        if violation or guard_kind is None:
            return Report(Status.REJECTED, str(violation), guard_kind, violation=violation)
        if key is None:
            return Report(Status.ACCEPTED, "accepted", guard_kind)
        signed = file + signature.make_trailer(file, guard_kind, key)
        if signed != contents:
            files.replace_program(path, signed)
        return Report(Status.ACCEPTED, "accepted and signed", guard_kind, signed=True)
    except Rejection as rejection:
        violation = Violation(rejection.rule, rejection.detail)
        return Report(Status.REJECTED, str(violation), violation=violation)
    except Unusable as error:
        return Report(Status.UNREADABLE, str(error))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="occlum-verify",
        description="Check that programs and shared objects stay in their domains, so that the LibOS may load them.",
        epilog="Exit status: 0 if every file is accepted, 1 if one is rejected, 2 if one is unreadable.\n\n"
        "Examples:\n  occlum-verify hello\n  occlum-verify --json image/bin/*",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("files", nargs="+", metavar="FILE", help="a program or shared object built with occlum-gcc")
    parser.add_argument("--json", action="store_true", help="print one JSON object per file, each on its own line")
    parser.add_argument("--sign", metavar="KEY", help="sign accepted files in place with this Ed25519 key (PKCS#8 PEM)")
    parser.add_argument(
        "--force", action="store_true", help="verify even a file that KEY has signed, or that is cached"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="do not list accepted files")
    return parser.parse_intermixed_args()


def _run(arguments: argparse.Namespace) -> Status:
    zydis.load()
    key = None if arguments.sign is None else signature.load_key(arguments.sign)
    judge, worst = Judge(arguments.force), Status.ACCEPTED
    for path in arguments.files:
        progress = ProgressLine(path)
        try:
            report = _process(path, judge, key, arguments.force, progress.update)
        finally:
            progress.erase()
        if arguments.json:
            print(report.to_json(path), flush=True)
        elif report.status is not Status.ACCEPTED:
            print(f"{path}: {report.message}", file=sys.stderr)
        elif not arguments.quiet:
            print(f"{path}: {report.message}", flush=True)
        worst = max(worst, report.status)
    return worst


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # File names are bytes, and go out as they came in.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="surrogateescape")
    # The stages make many long-lived objects and few cycles, so frequent collections would only cost time.
    gc.set_threshold(200_000)
    try:
        return _run(_parse_arguments())
    except Unusable as error:
        print(f"occlum-verify: {error}", file=sys.stderr)
        return Status.UNREADABLE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
