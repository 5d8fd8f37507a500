// A C library for Lua, which calls back into the interpreter and raises errors through it.
#include <lauxlib.h>

static int sum(lua_State *lua) {
  lua_Integer count = luaL_checkinteger(lua, 1), total = 0;
  for (lua_Integer i = 1; i <= count; i++) {
    lua_pushvalue(lua, 2);
    lua_pushinteger(lua, i);
    lua_call(lua, 1, 1);
    total += lua_tointeger(lua, -1);
    lua_pop(lua, 1);
  }
  lua_pushinteger(lua, total);
  return 1;
}

int luaopen_counter(lua_State *lua) {
  static const luaL_Reg functions[] = {{"sum", sum}, {NULL, NULL}};
  luaL_newlib(lua, functions);
  return 1;
}
