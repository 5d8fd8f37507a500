/* Writes out every page of this SIP's window that a load can read: all that the worst over-read could find. */
void write_window(int output);
