// A shared object for plugin_user.c.
int in_plugin(int *place, int value) {
  *place = value; // store
  return value + 1;
}
