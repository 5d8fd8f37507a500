# What gdb must know about a SIP.

# Quitting ends the program, and threads go by their own ids.
set remote query-attached-packet off
set remote multiprocess-feature-packet off
set remote kill-packet off

# The copies of the shared objects are on this machine, and more come as the program loads them.
set sysroot
set breakpoint pending on

# A thread goes on only where it stopped.
set displaced-stepping off
set may-call-functions off
set can-use-hw-watchpoints 0

# The program has started already, but fingers do not know that.
set confirm off
define run
  continue
end
define start
  tbreak main
  continue
end
set confirm on
