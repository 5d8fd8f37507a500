"""nginx, whose configure script runs its test programs, builds with CC=occlum-gcc and nothing to help it."""

import os

import pytest
from support import NATIVE_GCC, ROOT, run, third_party

pytestmark = pytest.mark.slow


def test_configure_gets_the_same_answers_as_without_guards(tmp_path):
    def answers(directory):
        lines = (directory / "ngx_auto_config.h").read_text().splitlines()
        return [line for line in lines if line.startswith("#define") and "NGX_CONFIGURE" not in line]

    run(ROOT / "scripts/fetch-source", "nginx", tmp_path / "nginx", timeout=300).check()
    usr = third_party("openssl", native=True) / "usr"
    path = {"PATH": f"{NATIVE_GCC.parent}:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{usr}/lib"}
    options = ["--prefix=/var/nginx", "--without-http_rewrite_module", "--without-http_gzip_module"]
    options += ["--with-http_ssl_module", f"--with-cc-opt=-I{usr}/include", f"--with-ld-opt=-L{usr}/lib"]
    run("./configure", f"--with-cc={NATIVE_GCC.name}", *options, cwd=tmp_path / "nginx", env=path, timeout=600).check()
    guarded = answers(third_party("nginx-tests"))
    assert "#define NGX_PTR_SIZE  8" in guarded and "#define NGX_HAVE_EPOLL  1" in guarded
    assert guarded == answers(tmp_path / "nginx/objs")
