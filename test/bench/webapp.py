"""The rows of the demo's web application: Debian's nginx, PHP-FPM and PostgreSQL, on Linux and in one enclave."""

import functools
import shutil
import tempfile
from pathlib import Path

from support import ROOT, Instance, run, servers

from bench.packages import LIBRARIES, DebianImage
from bench.servers import ServerRow, make_certificate, wrk

DEMO = ROOT / "demos/webapp"
SITE = "usr/share/webapp"
# Twice as many as PHP has workers.
CONNECTIONS = 8


def _site(root: Path, native: bool) -> None:
    """In the LibOS the key is in the shield."""
    site = shutil.copytree(DEMO / "site", root / SITE, dirs_exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        key = (site if native else Path(scratch)) / "site.key"
        make_certificate(key, site / "site.crt")
        if not native:
            Instance(root.parent).occlum("key", "import", key, "--name", "site").check()


def _recipe(root: str, _cpus: int) -> servers.Recipe:
    port, start = servers.free_port(), f"{root}/{SITE}/start-webapp"
    if not root:
        return servers.Recipe(port, [start, "/var/webapp", str(port), "/etc/occlum-keys/site.pem"])
    with_libraries = ["/usr/bin/env", f"LD_LIBRARY_PATH={root}/{LIBRARIES}"]
    return servers.Recipe(port, [*with_libraries, start, f"{root}/root/webapp", str(port), f"{root}/{SITE}/site.key"])


def _fetch_whole_pages(articles: int, port: int) -> None:
    """Several times for each of PHP's workers and its backend. An error of PHP's can leave a page short."""
    requests = 3 * CONNECTIONS
    pages = f"https://{servers.LOOPBACK}:{port}/?articles={articles}&request=[1-{requests}]"
    fetched = run("curl", "--silent", "--show-error", "--fail", "--insecure", "--noproxy", "*", pages).check()
    if fetched.stdout.count("</article>") != requests * articles:
        raise AssertionError(f"the pages do not have {articles} articles each")


_IMAGE = DebianImage("webapp", (_site,), packages=tuple((DEMO / "packages.txt").read_text().split()))

WEBAPP_ROWS = tuple(
    ServerRow(
        name=f"webapp-{name}",
        title=f"nginx, PHP and PostgreSQL, {size} page",
        section="webapp",
        target=0.7,
        rounds=3,
        image=_IMAGE,
        recipe=_recipe,
        client=functools.partial(wrk, "https", path=f"/?articles={articles}", connections=CONNECTIONS),
        warm_up=functools.partial(_fetch_whole_pages, articles),
        # With larger pages, a server would go on with its open requests for much of the other's slice.
        runs_alone=articles > 2,
    )
    for name, size, articles in (("2k", "2 KiB", 2), ("64k", "64 KiB", 64), ("2m", "2 MiB", 2048))
)
