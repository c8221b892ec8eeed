/* What many idle workers, and many subscribers, cost each message. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "client/examples/check.h"
#include "tests/bench/statistics.h"

#define CROWD_MAX 1024
#define ROUND_TRIPS 400
#define DELIVERIES 2000000

static slabd *daemon_link;
static slabd_cache *cache;
static slabd_queue *out, *back;
static pid_t pids[CROWD_MAX];
static struct board {
	_Atomic int ready, finished;
} * board;
static int messages_for_each;

static void answer_by_blocking(void)
{
	struct slabd_message message;

	for (board->ready++;;) {
		check(slabd_receive(out, -1, &message));
		check(slabd_send(back, message.object.handle, 1, -1));
	}
}

static void answer_from_epoll(void)
{
	struct epoll_event event = { .events = EPOLLIN };
	const int loop = epoll_create1(0);
	struct slabd_message message;

	epoll_ctl(loop, EPOLL_CTL_ADD, check(slabd_queue_fd(out, POLLIN)), &event);
	for (board->ready++; epoll_wait(loop, &event, 1, -1) == 1;)
		while (slabd_receive(out, 0, &message) == 0)
			check(slabd_send(back, message.object.handle, 1, -1));
}

static void subscribe(void)
{
	struct slabd_message message;

	check(slabd_queue_subscribe(out, 0, 0));
	board->ready++;
	for (int left = messages_for_each; left; left--) {
		check(slabd_receive(out, -1, &message));
		check(slabd_release(cache, message.object.handle));
	}
	board->finished++;
	pause();
}

static void crowd_start(int count, void (*body)(void))
{
	const struct slabd_cache_options options = { sizeof(options), 64, .limit = 4096,
						     .max_readers =
							     body == subscribe ? CROWD_MAX : 0 };
	const struct slabd_queue_options kind = { sizeof(kind),
						  body == subscribe ? SLABD_QUEUE_BROADCAST : 0 };

	check(slabd_cache_create(daemon_link, "crowd", &options, &cache));
	check(slabd_queue_create(cache, "out", &kind, &out));
	check(slabd_queue_create(cache, "back", NULL, &back));
	board->ready = 0;
	board->finished = 0;
	for (int i = 0; i < count; i++) {
		pids[i] = fork();
		if (pids[i] < 0)
			err(1, "cannot start a worker");
		if (pids[i] == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			check(slabd_set_timeout(daemon_link, 60000));
			check(slabd_queue_count(out));
			body();
			_exit(1);
		}
	}
	while (board->ready < count)
		usleep(1000);
	usleep(50000);
}

static void crowd_end(int count)
{
	for (int i = 0; i < count; i++)
		kill(pids[i], SIGKILL);
	for (int i = 0; i < count; i++)
		waitpid(pids[i], NULL, 0);
	slabd_queue_close(out);
	slabd_queue_close(back);
	slabd_cache_close(cache);
	check(slabd_call(daemon_link, "io.slabd.DestroyCache",
			 "{\"name\":\"crowd\",\"force\":true}", NULL));
}

static double round_trip_us(int workers, void (*body)(void), int samples)
{
	double times[ROUND_TRIPS];

	crowd_start(workers, body);
	for (int i = 0; i < samples; i++, usleep(2000)) {
		struct slabd_message message;
		struct slabd_object object;
		int64_t started;

		check(slabd_acquire(cache, &object));
		started = now_us();
		check(slabd_send(out, object.handle, 1, -1));
		check(slabd_receive(back, -1, &message));
		times[i] = (double)(now_us() - started);
		check(slabd_release(cache, message.object.handle));
	}
	crowd_end(workers);
	return quantile(times, samples, 0.5);
}

static double delivery_ns(int subscribers, int deliveries)
{
	int64_t started, elapsed;

	messages_for_each = deliveries / subscribers;
	crowd_start(subscribers, subscribe);
	started = now_us();
	for (int i = 0; i < messages_for_each; i++) {
		struct slabd_object object;

		check(slabd_acquire(cache, &object));
		check(slabd_send(out, object.handle, 1, -1));
	}
	while (board->finished < subscribers)
		usleep(200);
	elapsed = now_us() - started;
	crowd_end(subscribers);
	return 1000.0 * (double)elapsed / messages_for_each / subscribers;
}

int main(int argc, char **argv)
{
	const bool brief = is_brief(argc, argv);
	const int samples = brief ? 5 : ROUND_TRIPS;
	char row[32];

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check(slabd_connect(NULL, &daemon_link));
	for (int count = 1; count <= (brief ? 10 : 1000); count *= 10) {
		snprintf(row, sizeof(row), "%d", count);
		figure("idle workers", row, "blocking, µs a round trip",
		       round_trip_us(count, answer_by_blocking, samples));
		figure("idle workers", row, "in epoll",
		       round_trip_us(count, answer_from_epoll, samples));
	}
	for (int count = 1; count <= (brief ? 10 : 1000); count *= 10) {
		const int subscribers = count == 1000 ? CROWD_MAX : count;

		snprintf(row, sizeof(row), "%d", subscribers);
		figure("subscribers", row, "ns a delivery",
		       delivery_ns(subscribers, DELIVERIES / (brief ? 1000 : 1)));
	}
	slabd_disconnect(daemon_link);
	return 0;
}
