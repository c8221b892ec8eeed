slabd(8)

# NAME

slabd - serve caches of fixed-size objects in shared memory

# SYNOPSIS

*slabd* [_option_]... [*--* _command_ [_argument_]...]

# DESCRIPTION

*slabd* owns named caches. It grows them on demand, gives idle slabs back to the kernel, and takes
back the objects of clients that die. It stays in the foreground and logs to standard error.

With a _command_, it serves a private socket, runs the command with *SLABD_SOCKET* set, and exits
with its status. It then reads no config unless *--config* is given.

# OPTIONS

*--socket* _path_
	Listen here, unless systemd passes a socket. The default is _/run/slabd/socket_ for root, and
	_$XDG_RUNTIME_DIR/slabd/socket_ for others.

*--config* _path_
	Read this file, and _conf.d/\*.conf_ beside it. See *slabd.conf*(5).

*--check*
	Check the config files and exit. This does not compare them with live caches or with per-user budgets.

*--reap-interval* _duration_
	Override the config's *reap-interval*.

*--help*, *--version*
	Print that, and exit.

# SIGNALS

*SIGHUP* reloads the config. *SIGTERM* and *SIGINT* end the daemon. With a _command_, *SIGHUP* and
*SIGTERM* are passed on to it, and *SIGINT* is left to the terminal to deliver.

# EXIT STATUS

0 on success, 1 on failure, and 2 for a bad command line or a config that cannot be applied at start.

# SEE ALSO

*slabctl*(1), *slabd.conf*(5)
