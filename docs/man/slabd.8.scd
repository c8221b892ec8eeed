slabd(8)

# NAME

slabd - serve caches of objects in shared memory

# SYNOPSIS

*slabd* [_option_]... [*--* _command_ [_argument_]...]

# DESCRIPTION

*slabd* owns named caches. It grows them on demand, gives idle slabs back to the kernel, and takes
back the objects of clients that die. It stays in the foreground and logs to standard error.

With a _command_, it serves a private socket, runs the command with *SLABD_SOCKET* set, and exits
with its status. It then reads no config unless *--config* is given, and logs only warnings.
The socket is in a new directory under _$TMPDIR_, or under _/tmp_ if that path would
be too long. As PID 1, *slabd* also reaps orphans.

# OPTIONS

*--socket* _path_
	Listen here, unless systemd passes a socket and there is no *--supervise*. The default is _/run/slabd/socket_ for root, and
	_$XDG_RUNTIME_DIR/slabd/socket_ for others.

*--config* _path_
	Read this file, and _conf.d/\*.conf_ beside it. See *slabd.conf*(5).

*--check*
	Check the config files and exit. This does not compare them with live caches or with per-user budgets.

*--reap-interval* _duration_
	Override the config's *reap-interval*.

*--supervise*
	Run the daemon as a child, and keep its socket and caches when it ends. See *SUPERVISING*.

*--watchdog* _duration_
	With *--supervise*, kill and restart a daemon that has hung for this long. Default: 90s.

*--help*, *--version*
	Print that, and exit.

# SUPERVISING

*slabd --supervise* does for the daemon what systemd would. It starts the daemon again whenever that
ends, and no cache is lost. The pause is 10 ms, and doubles up to 5 s while daemons fail to start. If
the very first one fails, the supervisor exits with its status.

At *SIGUSR2*, it restarts the daemon from the file now at the path by which it was itself run. That is
how to upgrade. The caches end with the supervisor. Each daemon reads the config anew, so that
cannot be a pipe.

It listens for the daemon on a second socket, whose name is the first's with _.notify_ added.

# SIGNALS

*SIGHUP* reloads the config. *SIGTERM* and *SIGINT* end the daemon. A supervisor passes them on. With a _command_, those and
*SIGQUIT*, *SIGUSR1*, *SIGUSR2*, *SIGALRM*, *SIGWINCH*, *SIGPWR* and the real-time signals are passed on to it, unless the terminal has sent them. A
supervisor keeps *SIGUSR2* for itself.

# MEMORY PRESSURE

The daemon gives free slabs back when the host or its cgroup runs short. It also watches
*MEMORY\_PRESSURE\_WATCH*, and writes *MEMORY\_PRESSURE\_WRITE* there, as systemd asks. Setting the
first to _/dev/null_ turns all of that off.

# EXIT STATUS

0 on success, 1 on failure, and 2 for a bad command line or a config that cannot be applied at start.

# SEE ALSO

*slabctl*(1), *slabd.conf*(5)
