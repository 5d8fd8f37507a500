"""`occlum add-package`: with a repository that the tests make, and with Debian's own, whose programs run natively."""

import os
import shutil

import pytest
from support import OCCLUM, Instance, run
from support.trees import run_in, snapshot
from support.users import home_directory, run_as_user

SERVER_SCRIPT = r"""#!/bin/sh
NAME="serv"
touch "$WITNESS"
if ! getent group keys >/dev/null; then addgroup --system keys; fi
[ "$1" = configure ] && adduser --system --group --home /var/lib/$NAME \
    --gecos "A server" ${NAME} >/dev/null 2>&1 || true
adduser $NAME keys
for tool in a b; do update-alternatives --install /usr/bin/$tool $tool /usr/bin/probe 1; done
"""


def alternative(target, priority):
    return f"#!/bin/sh\nupdate-alternatives --install /usr/bin/tool tool {target} {priority} \\\n --slave /x x /none\n"


class Repository:
    """An apt configuration whose one source is a directory."""

    def __init__(self, top):
        self.top = top
        for name in "debs", "lists/partial", "empty":
            (top / name).mkdir(parents=True)
        (top / "sources.list").write_text(f"deb [trusted=yes] file:{top}/debs ./\n")
        options = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "empty", "Etc::Parts": "empty"}
        options |= {"State::Lists": "lists", "Cache": "empty"}
        (top / "apt.conf").write_text("".join(f'Dir::{key} "{top / path}";\n' for key, path in options.items()))
        self.env = {"APT_CONFIG": str(top / "apt.conf"), "WITNESS": str(top / "witness")}

    def add(self, name, files, version="1", **fields):
        root = self.top / f"{name}-{version}"
        fields = {"Package": name, "Version": version, "Architecture": "all", "Maintainer": "x", **fields}
        control = "".join(f"{key}: {value}\n" for key, value in {**fields, "Description": "x\n more"}.items())
        for path, contents in {"DEBIAN/control": control, **files}.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
            (root / path).chmod(0o755 if "bin/" in path or "inst" in path else 0o644)
        deb = self.top / f"debs/{name}_{version}.deb"
        run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", root, deb).check()
        return deb

    def publish(self):
        (self.top / "debs/Packages").write_text(run("dpkg-scanpackages", "-m", ".", cwd=self.top / "debs").stdout)
        run("apt-get", "update", env=self.env).check()
        return self


@pytest.fixture(scope="module")
def repository(tmp_path_factory, probe):
    made = Repository(tmp_path_factory.mktemp("apt"))
    server = {
        "bin/server": probe.read_bytes(),
        "etc/server.conf": "1",
        "usr/share/doc/server/README": "",
        "usr/share/doc/server/copyright": "",
        "usr/share/old": "",
        "usr/lib/tmpfiles.d/server.conf": "d /run/serv 0750 serv serv -\nr /etc/server.conf\n",
        "DEBIAN/postinst": SERVER_SCRIPT,
    }
    made.add("server", server, Depends="low | high", Recommends="ca-certificates, high")
    made.add("server", {"bin/server": "2", "etc/server.conf": "2"}, "1:2~rc1")
    made.add("low", {"usr/bin/low": "", "DEBIAN/postinst": alternative("/usr/bin/low", 10)})
    made.add("high", {"usr/bin/high": "", "DEBIAN/postinst": alternative("/usr/bin/high", 20)})
    made.add("ca-certificates", {f"usr/share/ca-certificates/x/{name}.crt": name for name in "ab"})
    made.add("broken", {}, Depends="absent")
    made.add("clash", {"bin/probe": "theirs", "usr/lib/sysusers.d/clash.conf": 'u clash - "A b" /srv\n'})
    return made.publish()


@pytest.fixture
def add(app, repository):
    return lambda *names: app.occlum("add-package", *names, env=repository.env)


def installed(instance):
    query = ["dpkg-query", f"--admindir={instance.image}/var/lib/dpkg", "--show"]
    return dict(line.split() for line in run(*query).check().stdout.splitlines())


def test_a_package_comes_with_its_dependencies_users_and_directories_and_no_script_runs(app, add, repository):
    assert "alternatives of server are not made" in add("server=1").check().stderr
    assert installed(app) == {"server": "1", "low": "1", "ca-certificates": "1"}
    assert not (repository.top / "witness").exists()
    assert [path.name for path in (app.image / "usr/share/doc/server").iterdir()] == ["copyright"]
    assert (app.image / "etc/ssl/certs/ca-certificates.crt").read_text() == "a\nb\n"
    assert str((app.image / "bin").readlink()) == "usr/bin"

    def as_user(user, *command):
        return app.run(*command, options=["--user", user])

    app.build()
    assert as_user("serv", "/usr/bin/server", "user").stdout == "100:101,100 /var/lib/serv /var/lib/serv confined\n"
    for path in "/var/lib/serv/data", "/run/serv/pid":
        assert as_user("nobody", "/bin/probe", "put", path).returncode == 1
        as_user("serv", "/bin/probe", "put", path).check()


def test_later_additions_upgrade_and_keep_the_users_files(app, add, probe):
    def tool():
        assert str((app.image / "usr/bin/tool").readlink()) == "/etc/alternatives/tool"
        return (app.image / "etc/alternatives/tool").readlink().name

    add("server=1").check()
    assert "already" in add("low").check().stderr
    assert tool() == "low"
    (app.image / "etc/server.conf").write_text("mine")
    printed = add("server", "high", "clash").check().stderr
    assert "kept 1 file of yours in place of a package's, such as image/usr/bin/probe" in printed
    assert (app.image / "bin/probe").read_bytes() == probe.read_bytes()
    assert (installed(app)["server"], tool()) == ("1:2~rc1", "high")
    assert [(app.image / name).read_text() for name in ("bin/server", "etc/server.conf")] == ["2", "mine"]
    assert not (app.image / "usr/share/old").exists()
    assert "clash:x:101:102::/srv:" in (app.image / "etc/passwd").read_text()


def test_a_file_gets_its_dependencies_from_the_sources(app, add, tmp_path):
    deb = Repository(tmp_path / "own").add("own", {"opt/own": ""}, Depends="high")
    add(shutil.copy(deb, app.directory / "my own.deb").name).check()
    assert installed(app) == {"own": "1", "high": "1"}


def test_mistakes_are_named_and_change_nothing(app, add, refused):
    (app.image / "usr/bin").mkdir(parents=True)
    (app.image / "usr/bin/probe").touch()
    before = snapshot(app.directory)
    refused(add("low", "serve."), 1, "Unable to locate package serve", "apt-get update")
    refused(add("broken"), 1, "Depends: absent")
    refused(add("none.deb"), 1, "none.deb")
    refused(add("low"), 1, "both image/bin/probe and image/usr/bin/probe")
    for name in "low-", "?essential", "a b", "$(x)":
        refused(add(name), 1, "not the name of a package")
    assert snapshot(app.directory) == before


def test_it_needs_no_root():
    with home_directory() as home:
        repository = Repository(home.parent / "apt")
        repository.add("low", {"usr/bin/low": ""})
        shutil.copy(OCCLUM, home)
        run_as_user("./occlum", "init", cwd=home).check()
        config = f"APT_CONFIG={repository.publish().env['APT_CONFIG']}"
        run_as_user(config, "./occlum", "add-package", "low", cwd=home).check()
        assert (home / "image/bin/low").exists()


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    instance = Instance.new(tmp_path_factory.mktemp("debian") / "app")
    for names in ["python3-numpy", "git", "curl"], ["--essential", "perl", "postgresql-15", "nginx", "redis-server"]:
        assert "note" not in instance.occlum("add-package", *names, timeout=1800).check().stderr
    return instance


@pytest.fixture(scope="module")
def root(debian, tmp_path_factory):
    """A copy whose files have the owners that they would have in the enclave."""
    copy = tmp_path_factory.mktemp("root") / "root"
    run("cp", "-a", debian.image, copy, timeout=600).check()
    copy.chmod(0o755)
    if os.geteuid() == 0:
        for line in (copy / "etc/occlum-owners").read_text().splitlines()[1:]:
            owner, path = line.split()
            run("chown", "-hR", owner, copy / path[1:]).check()
    return copy


RUNS = {
    "python": (
        """python3 -v -c 'import json' 2>&1 | grep -c "code object from.*json/decoder.py$"
           python3 -c 'import ctypes.util, numpy, ssl
print(numpy.linalg.det([[2, 0], [0, 4]]).round(), ctypes.util.find_library("z"))
print(ssl.create_default_context().cert_store_stats()["x509_ca"] > 100)'""",
        "0\n8.0 libz.so.1\nTrue\n",
    ),
    "perl": ("""perl -MPOSIX -e 'print floor(2.5), getservbyname("https", "tcp").""' | awk '{print $1}'""", "2443\n"),
    "git": (
        """git init -q /root/a && cd /root/a && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m one &&
           git clone -q file:///root/a ../b && git -C ../b log --format=%s""",
        "one\n",
    ),
    "tls": (
        """openssl req -x509 -newkey ec -pkeyopt group:P-256 -nodes -subj /CN=localhost -keyout /key -out /crt
           openssl s_server -quiet -www -key /key -cert /crt -accept 127.0.0.1:4433 >/dev/null 2>&1 &
           until curl -sko /dev/null https://localhost:4433; do sleep 0.1; done
           curl -so /dev/null https://localhost:4433; echo $?
           cat /crt >>/etc/ssl/certs/ca-certificates.crt; curl -so /dev/null https://localhost:4433; echo $?""",
        "60\n0\n",
    ),
    "nginx": ("nginx && curl -s localhost | grep -o '<h1>.*'", "<h1>Welcome to nginx!</h1>\n"),
    "redis": (
        """setpriv --reuid redis --regid redis --init-groups redis-server /etc/redis/redis.conf
           until redis-cli ping >/dev/null 2>&1; do sleep 0.1; done; redis-cli save""",
        "OK\n",
    ),
    "postgresql": (
        """cd / && setpriv --reuid postgres --regid postgres --init-groups sh -ec '
           PATH=/usr/lib/postgresql/15/bin:$PATH; export PGDATA=/var/lib/postgresql/data
           initdb -N --locale C.UTF-8 >/dev/null; pg_ctl -s -l /var/log/postgresql/log start
           /usr/bin/psql -Atc "select 6 * 7"'""",
        "42\n",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_debians_programs_find_what_their_scripts_would_have_made(root, name):
    if name in ("nginx", "redis", "postgresql") and os.geteuid() != 0:
        pytest.skip("only root can change to another user")
    script, expected = RUNS[name]
    result = run_in(root, "/bin/sh", "-c", script)
    assert result.stdout == expected, result.stderr


@pytest.mark.slow
def test_debians_tree_comes_back_whole_from_a_container_image(debian, tmp_path):
    image = f"{tmp_path}/layout:debian"
    run("umoci", "init", "--layout", tmp_path / "layout").check()
    run("umoci", "new", "--image", image).check()
    run("umoci", "insert", "--rootless", "--image", image, debian.image, "/", timeout=900).check()
    copy = Instance.new(tmp_path / "copy")
    copy.occlum("import", tmp_path / "layout", timeout=900).check()
    # The layer's owners count, and those are all root.
    expected = {name: what for name, what in snapshot(debian.image).items() if name != "etc/occlum-owners"}
    assert snapshot(copy.image) == expected
