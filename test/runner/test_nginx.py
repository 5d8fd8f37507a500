"""nginx, whose configure script runs its test programs, builds with CC=occlum-gcc and nothing to help it."""

import os
import urllib.request

import pytest
from support import NATIVE_GCC, ROOT, Instance, run, third_party
from support.servers import LOOPBACK, Recipe, free_port, serving

pytestmark = pytest.mark.slow


def test_configure_gets_the_same_answers_as_without_guards(tmp_path):
    def answers(tree):
        lines = (tree / "objs/ngx_auto_config.h").read_text().splitlines()
        return [line for line in lines if line.startswith("#define") and "NGX_CONFIGURE" not in line]

    run(ROOT / "scripts/fetch-source", "nginx", tmp_path / "nginx", timeout=300).check()
    path = {"PATH": f"{NATIVE_GCC.parent}:{os.environ['PATH']}"}
    options = ["--prefix=/var/nginx", "--without-http_rewrite_module", "--without-http_gzip_module"]
    run("./configure", f"--with-cc={NATIVE_GCC.name}", *options, cwd=tmp_path / "nginx", env=path, timeout=600).check()
    guarded = answers(third_party("nginx-tree"))
    assert "#define NGX_PTR_SIZE  8" in guarded and "#define NGX_HAVE_EPOLL  1" in guarded
    assert guarded == answers(tmp_path / "nginx")


def test_one_process_serves_a_file(tmp_path):
    port = free_port()
    instance = Instance.new(tmp_path / "app", [third_party("nginx")])
    (instance.image / "etc").mkdir(exist_ok=True)
    (instance.image / "etc/page").write_text("from the enclave")
    (instance.image / "etc/nginx.conf").write_text(
        "daemon off; master_process off; user root root; pid nginx.pid; error_log stderr; events {}"
        f"http {{ access_log off; server {{ listen {LOOPBACK}:{port}; root /etc; }} }}"
    )
    (instance.image / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    (instance.image / "etc/group").write_text("root:x:0:\n")
    instance.build()
    recipe = Recipe(port, ["nginx", "-p", "/tmp", "-e", "stderr", "-c", "/etc/nginx.conf"])
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with serving(recipe, recipe.command_line(native=False), instance.directory):
        assert client.open(f"http://{LOOPBACK}:{port}/page").read() == b"from the enclave"
