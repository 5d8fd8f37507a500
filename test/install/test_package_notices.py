"""`occlum package` passes on the licences of the code that it ships."""

import tarfile

from support.tools import ENCLAVE


def test_a_package_has_the_notices(cc, make_instance, tmp_path):
    app = make_instance(cc("int main(void) { return 0; }"))
    app.occlum("package", tmp_path / "app.tar.gz").check()
    with tarfile.open(tmp_path / "app.tar.gz") as archive:
        assert archive.extractfile("app/lib/occlum/NOTICES").read() == ENCLAVE.with_name("NOTICES").read_bytes()
