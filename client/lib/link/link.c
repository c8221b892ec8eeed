/*
 * A call has a connection to itself: it takes the idle one or makes another. So threads never wait
 * for each other, there is no lock to inherit over fork(), and a call is abandoned by hanging up.
 */
#include "client/lib/link/link.h"

#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

#include "client/lib/attach/fork.h"
#include "client/lib/link/cancel.h"
#include "proto/util/error.h"
#include "proto/util/fd.h"
#include "proto/varlink/errors.h"

#define DEFAULT_TIMEOUT_MS 5000
#define PAUSE_US 10000
#define POLL_MAX_US 1000000000

struct link {
	struct kept_fd socket;
	uint64_t process, serial;
	struct inbox inbox;
};

struct slabd {
	struct sockaddr_un address;
	_Atomic(struct link *) idle;
	_Atomic int timeout_ms;
	_Atomic unsigned references;
	_Atomic uint64_t links_opened;
};

static void link_close(struct link *link)
{
	NO_CANCELLATION;

	if (!link)
		return;
	kept_fd_close(&link->socket);
	inbox_free(&link->inbox);
	free(link);
}

static int link_open(slabd *daemon, struct link **ret)
{
	NO_CANCELLATION;
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return fail_system("cannot make a socket");
	if (connect(fd, (struct sockaddr *)&daemon->address, sizeof(daemon->address)) < 0)
		return fail_system("cannot reach the slabd daemon at %s", daemon->address.sun_path);

	*ret = malloc(sizeof(**ret));
	if (!*ret)
		return fail_memory();
	**ret = (struct link){ .socket = kept_fd_make(take_fd(&fd)),
			       .process = process_identity(),
			       .serial = ++daemon->links_opened,
			       .inbox.message_size_max = REPLY_SIZE_MAX };
	return 0;
}

static int link_get(slabd *daemon, struct link **ret)
{
	struct link *idle = atomic_exchange(&daemon->idle, NULL);

	if (idle && idle->process == process_identity() && kept_fd_is_ours(&idle->socket)) {
		*ret = idle;
		return 0;
	}
	link_close(idle);
	return link_open(daemon, ret);
}

static void link_put(slabd *daemon, struct link *link)
{
	inbox_free(&link->inbox);
	link_close(atomic_exchange(&daemon->idle, link));
}

bool link_is_unbroken(slabd *daemon, uint64_t serial)
{
	NO_CANCELLATION;
	struct link *idle = atomic_exchange(&daemon->idle, NULL);
	bool unbroken;

	if (!idle)
		return false;
	unbroken = idle->serial == serial &&
		   poll(&(struct pollfd){ .fd = idle->socket.fd, .events = POLLIN }, 1, 0) == 0;
	link_put(daemon, idle);
	return unbroken;
}

int64_t link_timeout_us(slabd *daemon)
{
	return atomic_load(&daemon->timeout_ms) * INT64_C(1000);
}

static void call_renew_deadline(slabd *daemon, struct call *call)
{
	const int64_t timeout = now_us() + link_timeout_us(daemon);

	call->deadline = MIN(timeout, call->callers_deadline ?: NO_DEADLINE);
}

/* These can take long, and with "more" they report their progress, which renews the timeout. */
static bool method_grows(const char *method)
{
	return strcmp(method, "io.slabd.Grow") == 0 ||
	       strcmp(method, "io.slabd.CreateCache") == 0 ||
	       strcmp(method, "io.slabd.SetCache") == 0;
}

static void call_allow_cancellation(const struct call *call)
{
	if (call->interruptible)
		cancellation_restore(&call->callers_cancel_state);
}

/* Waits a little for `events`, or with no descriptor just waits. Fails when it is time to stop. */
static int call_pause(const struct call *call, int fd, short events)
{
	struct pollfd wanted = { .fd = fd, .events = events };
	int64_t left = call->deadline - now_us();
	int ready;

	left = deadlines_note_wait(MIN(left, fd < 0 || call->give_up ? PAUSE_US : POLL_MAX_US));
	call_allow_cancellation(call);
	ready = left > 0 ? poll(&wanted, 1, (int)divide_up(left, 1000)) : 0;
	cancellation_disable();
	deadlines_note_wait(0);
	if (ready > 0)
		return 0;
	if (ready < 0 && errno == EINTR && call->interruptible)
		return -EINTR;
	if (call->give_up && call->give_up(call->context))
		return -ECANCELED;
	return now_us() < call->deadline ? 0 : -ETIMEDOUT;
}

static int call_send(const struct call *call)
{
	const struct link *link = call->link;
	const char *text = call->text;
	const size_t size = strlen(text) + 1;

	if (size > REQUEST_SIZE_MAX)
		return fail(EINVAL, "the request is longer than the limit of %d bytes",
			    (int)REQUEST_SIZE_MAX);
	for (size_t done = 0; done < size;) {
		ssize_t r = wire_send(link->socket.fd, text + done, size - done, call->fd,
				      call->fd && !done);

		if (r == -EAGAIN)
			r = call_pause(call, link->socket.fd, POLLOUT);
		if (r < 0)
			return (int)r;
		done += r;
	}
	return 0;
}

static bool error_means_unknown(const char *name)
{
	return strcmp(name, "org.varlink.service.InvalidParameter") == 0 ||
	       strcmp(name, "org.varlink.service.MethodNotFound") == 0;
}

static int reply_unwrap(const struct call *call, const json_t *message, json_t **ret)
{
	json_t *parameters = json_object_get(message, "parameters");
	const char *name = field_string(message, "error");
	const char *sentence = field_string(parameters, "message") ?: name;

	if (name && !call->verbatim && error_means_unknown(name))
		return fail(DAEMON_TOO_OLD,
			    "the slabd daemon is too old for this call, so upgrade it: %s",
			    sentence);
	if (name)
		return fail(-error_from_name(name), "%s", sentence);
	if (!json_is_object(parameters))
		return fail(EBADMSG, "the daemon's reply has no parameters");
	*ret = json_incref(parameters);
	return 0;
}

/* A child would inherit a descriptor's liveness lock, so forks wait while one is open. */
static int call_read(const struct call *call)
{
	struct link *link = call->link;
	bool block = call->use_fds && !link->inbox.fd_count;
	int r;

	if (block)
		fork_block();
	r = inbox_fill(&link->inbox, link->socket.fd);
	if (block && !link->inbox.fd_count)
		fork_unblock();
	return r == -EAGAIN ? 0 : r;
}

/* Replaces call->message with the next one. */
static int call_receive(struct call *call)
{
	json_decref(call->message);
	call->message = NULL;
	for (;;) {
		int r = inbox_take(&call->link->inbox, &call->message);

		if (r != 0)
			return MIN(r, 0);
		r = call_pause(call, call->link->socket.fd, POLLIN) ?: call_read(call);
		if (r < 0)
			return r;
	}
}

static int call_follow_progress(slabd *daemon, struct call *call)
{
	int r = 0;

	while (r == 0 && field_is_true(call->message, "continues")) {
		if (call->progress_us)
			*call->progress_us = now_us();
		call_renew_deadline(daemon, call);
		r = call_receive(call);
	}
	return r;
}

/* A stream may be silent for ever, but getting it back after a hang-up has the usual timeout. */
static int call_follow(slabd *daemon, struct call *call)
{
	while (field_is_true(call->message, "continues")) {
		int r;

		call_allow_cancellation(call);
		r = call->each(json_object_get(call->message, "parameters"), call->context);
		cancellation_disable();
		if (r < 0)
			return r;
		call->deadline = NO_DEADLINE;
		r = call_receive(call);
		call_renew_deadline(daemon, call);
		if (r < 0)
			return r;
	}
	return 0;
}

/* Keeps the connection for the next call if this one has had its last reply. */
static void call_drop_link(slabd *daemon, struct call *call, int result)
{
	const bool forks_are_blocked = call->use_fds && call->link->inbox.fd_count;
	const bool answered = call->message && !field_is_true(call->message, "continues");

	inbox_close_fds(&call->link->inbox);
	if (forks_are_blocked)
		fork_unblock();
	/* After a failure, the daemon may still be holding the descriptor for the next call. */
	if (answered && !(result < 0 && call->fd))
		link_put(daemon, call->link);
	else
		link_close(call->link);
	call->link = NULL;
	json_decref(call->message);
	call->message = NULL;
}

/* Sets `again` if the daemon is away, and may be back soon. */
static int call_once(slabd *daemon, struct call *call, bool *again)
{
	bool sent;
	int r = link_get(daemon, &call->link);

	*again = r == -ENOENT || r == -ECONNREFUSED || r == -EAGAIN;
	if (r < 0)
		return r;

	/* A daemon that turns a connection away says why before it hangs up. */
	r = call_send(call);
	sent = r == 0;
	if (sent || r == -EPIPE)
		r = call_receive(call)
			    ?: (call->each ? call_follow : call_follow_progress)(daemon, call);
	call->link_serial = call->link->serial;
	*again = r == -ECONNRESET;
	call->repeated |= sent && *again;
	if (r == -ETIMEDOUT)
		error_set("the slabd daemon at %s did not answer %s in time",
			  daemon->address.sun_path, call->method);
	if (r == 0)
		r = reply_unwrap(call, call->message, &call->reply);
	if (r == 0 && call->use_fds)
		r = call->use_fds(call->reply, &call->link->inbox, call->context);
	call_drop_link(daemon, call, r);
	return r;
}

static char *call_encode(const char *method, json_t *parameters, const char *flag)
{
	json_auto_t *owned = parameters;
	json_auto_t *message = json_pack("{ss sO sO*}", "method", method, "parameters", owned,
					 flag ?: "", flag ? json_true() : NULL);

	return message ? wire_encode(message) : NULL;
}

static int call_run(slabd *daemon, struct call *call, json_t **ret)
{
	bool again;
	int r;

	call->text = call_encode(call->method, call->parameters,
				 call->each || method_grows(call->method) ? "more" : NULL);
	if (!call->text)
		return fail_memory();
	call->callers_deadline = call->deadline;
	call_renew_deadline(daemon, call);

	r = call_once(daemon, call, &again);
	while (again && !call->once) {
		r = call_pause(call, -1, 0);
		if (r == -ETIMEDOUT)
			error_set("%s timed out: %s", call->method, error_last());
		if (r < 0)
			return r;
		r = call_once(daemon, call, &again);
	}
	if (r == 0 && ret)
		*ret = json_incref(call->reply);
	return r;
}

/* An interruptible call takes no descriptors, so forks are not blocked when it is cancelled. */
static void call_release(void *context)
{
	struct call *call = context;

	link_close(call->link);
	json_decref(call->message);
	json_decref(call->reply);
	free(call->text);
}

int link_call(slabd *daemon, struct call *call, json_t **ret)
{
	int r;

	call->callers_cancel_state = cancellation_disable();
	pthread_cleanup_push(call_release, call);
	r = call_run(daemon, call, ret);
	pthread_cleanup_pop(true);
	cancellation_restore(&call->callers_cancel_state);
	return r;
}

bool link_notify(slabd *daemon, const char *method, json_t *parameters)
{
	NO_CANCELLATION;
	char *text = call_encode(method, parameters, "oneway");
	ssize_t size = text ? (ssize_t)strlen(text) + 1 : 0;
	bool is_sent = false;

	/* The idle connection may be to a daemon that has since restarted. */
	for (int attempt = 0; text && !is_sent && attempt < 2; attempt++) {
		struct link *link = NULL;

		if (link_get(daemon, &link) < 0 || !link)
			break;
		is_sent = wire_send(link->socket.fd, text, size, NULL, 0) == size;
		if (is_sent)
			link_put(daemon, link);
		else
			link_close(link);
	}
	free(text);
	return is_sent;
}

static int default_address(struct sockaddr_un *address)
{
	const char *path = secure_getenv("SLABD_SOCKET");

	if (path && *path)
		return socket_address(address, path);
	if (user_socket_address(address) == 0 && access(address->sun_path, F_OK) == 0)
		return 0;
	return socket_address(address, SYSTEM_SOCKET);
}

/* Reconnecting must still work after a chdir(). */
static void make_absolute(struct sockaddr_un *address)
{
	char path[PATH_MAX];

	if (address->sun_path[0] != '/' && realpath(address->sun_path, path) &&
	    strlen(path) < SOCKET_PATH_SIZE)
		socket_address(address, path);
}

int slabd_connect(const char *socket_path, slabd **ret)
{
	slabd *daemon = malloc(sizeof(*daemon));
	struct link *link = NULL;
	int r;

	if (!daemon)
		return fail_memory();
	*daemon = (slabd){ .timeout_ms = DEFAULT_TIMEOUT_MS, .references = 1 };
	r = socket_path ? socket_address(&daemon->address, socket_path)
			: default_address(&daemon->address);
	make_absolute(&daemon->address);
	if (r == 0)
		r = fork_watch() ?: link_open(daemon, &link);

	if (r == -ENOENT || r == -ECONNREFUSED)
		error_set("%s; start slabd, or set SLABD_SOCKET", error_last());
	/* -EAGAIN means that the daemon's backlog is full. The first request will wait for it. */
	if (r < 0 && r != -EAGAIN) {
		free(daemon);
		return r;
	}
	daemon->idle = link;
	*ret = daemon;
	return 0;
}

int slabd_set_timeout(slabd *daemon, int timeout_ms)
{
	if (timeout_ms <= 0)
		return fail(EINVAL, "the timeout must be at least 1 ms, not %d", timeout_ms);
	atomic_store(&daemon->timeout_ms, timeout_ms);
	return 0;
}

slabd *link_hold(slabd *daemon)
{
	atomic_fetch_add(&daemon->references, 1);
	return daemon;
}

void slabd_disconnect(slabd *daemon)
{
	if (!daemon || atomic_fetch_sub(&daemon->references, 1) > 1)
		return;
	link_close(daemon->idle);
	free(daemon);
}
