// Runs the Lua script that its first argument names, passing on the second.
#include <stdio.h>

#include "lauxlib.h"
#include "lualib.h"

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    if (luaL_loadfile(lua, argv[1]) == LUA_OK) {
        lua_pushstring(lua, argv[2]);
        if (lua_pcall(lua, 1, 0, 0) == LUA_OK)
            return 0;
    }
    fprintf(stderr, "%s\n", lua_tostring(lua, -1));
    return 1;
}
