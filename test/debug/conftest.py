import pytest
from marks import HERE
from support import Instance, compile_c


@pytest.fixture(scope="session")
def plugin_app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin")
    user = compile_c(HERE / "plugin_user.c", directory / "plugin_user", ["-g", "-O0"])
    instance = Instance.new(directory / "app", [user])
    compile_c(HERE / "plugin.c", instance.image / "lib/plugin.so", ["-g", "-O0", "-fPIC", "-shared"])
    return instance.build()
