slabd_queue_shutdown(3)

# NAME

slabd\_queue\_shutdown, slabd\_queue\_set\_deadline, slabd\_extend, slabd\_queue\_get\_stats - work that ends or hangs

# SYNOPSIS

```
#include <slabd.h>

int slabd_queue_shutdown(slabd_queue *queue);
int slabd_queue_set_deadline(slabd_queue *queue, int timeout_ms);
int slabd_extend(slabd_queue *queue, slabd_handle handle);
int slabd_queue_get_stats(slabd_queue *queue, struct slabd_queue_stats
        *ret);
```

Build with *pkg-config --cflags --libs slabd*.

# DESCRIPTION

After *slabd\_queue\_shutdown*(), sends give *EPIPE*. So do receives, once nothing waits and no lease can
come back. The leases of an attachment that has itself found the queue empty do not count. It wakes every
waiter and descriptor, survives a restart of the daemon, and lasts until the queue is destroyed. Messages
can still be requeued, and failed ones received and sent again.

After *slabd\_queue\_set\_deadline*(), the kernel kills this process if it keeps a message from this
*slabd\_queue* for longer than _timeout\_ms_, and the daemon logs that. The time ends when the message is
released, handed on or acknowledged. It starts again at *slabd\_extend*(), and all the while that the
thread which received or last extended it waits in a slabd call. A bulk receive returns one message. A forked child
inherits the setting, and 0 turns it off. Each message then costs two system calls.

*slabd\_queue\_get\_stats*() asks the daemon how many messages are _waiting_, _leased_ and _failed_, and how
many attachments are _senders_ and _receivers_. In a broadcast, _receivers_ counts the subscribers. An attachment is a sender from its first send,
which may be a *slabd\_send\_bulk*() of no objects. Set _struct\_size_ first.

# ERRORS

*EPERM*
	The caller is the first process of a container, which no deadline can kill. Use an init.

*EINVAL*
	The deadline is negative, or the queue to shut down is one of failed messages.

*ENOBUFS*
	From a receive: the process has 4,096 deadlines running, or as many timers as RLIMIT\_SIGPENDING allows.

*ESTALE*
	The caller does not have the message to extend.

# SEE ALSO

*slabd\_send*(3), *slabd\_queue\_create*(3)
