"""Unmodified Lua loads a C library, and unmodified Redis a module, in the LibOS as on Linux."""

import shutil
from pathlib import Path

import pytest
from support import Instance, compile_c, run, third_party
from support.servers import redis, serving

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("native", [True, False], ids=["linux", "libos"])]
SHARED = ["-O2", "-fPIC", "-shared"]


def test_lua_loads_a_c_library(native, tmp_path):
    lua = third_party("lua-dynamic", native=native)
    instance = Instance.new(tmp_path / "app", [lua])
    library = instance.image / "usr/local/lib/lua/5.4/counter.so"
    headers = third_party("lua-dynamic-tree", native=native) / "src"
    compile_c(Path(__file__).parent / "counter.c", library, [*SHARED, f"-I{headers}"], native=native)
    script = 'local sum = require("counter").sum; print(sum(10, function(n) return n * n end), pcall(sum, "x"))'
    if native:
        result = run(lua, "-e", script, cwd=library.parent)
    else:
        result = instance.build().run("/bin/lua-dynamic", "-e", script)
    assert result.check().stdout.startswith("385\tfalse\tbad argument #1 ")


def test_redis_loads_a_module_and_saves_its_data_from_a_child(native, tmp_path):
    tree = third_party("redis-server-tree", native=native)
    instance = Instance.new(tmp_path / "app")
    server = shutil.copy(tree / "redis-server-dynamic", instance.image / "bin/redis-server")
    module = compile_c(tree / "src/modules/hellotype.c", instance.image / "lib/hellotype.so", SHARED, native=native)
    recipe = redis("--enable-module-command", "yes", "--enable-debug-command", "yes")
    if not native:
        instance.build()

    def ask(*command):
        return run("redis-cli", "-p", str(recipe.port), *command).check().stdout.split()

    command_line = [server, *recipe.command[1:]] if native else recipe.command_line(native=False)
    with serving(recipe, command_line, instance.directory):
        assert ask("MODULE", "LOAD", module if native else "/lib/hellotype.so") == ["OK"]
        for number in ("30", "10", "20"):
            ask("HELLOTYPE.INSERT", "numbers", number)
        assert ask("BGSAVE") == ["Background", "saving", "started"]
        while "rdb_bgsave_in_progress:1" in (state := ask("INFO", "persistence")):
            pass
        assert "rdb_last_bgsave_status:ok" in state
        assert ask("DEBUG", "RELOAD", "NOSAVE") == ["OK"]
        assert ask("HELLOTYPE.RANGE", "numbers", "0", "10") == ["10", "20", "30"]
