/* squares: a server squares numbers for three clients. Each has a queue of its own for the answers.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define CLIENTS 3

static slabd_cache *cache;
static slabd_queue *requests;

static void serve(void)
{
	struct slabd_message request;

	while (goes_on(slabd_receive(requests, -1, &request))) {
		long *number = request.object.data;

		*number *= *number;
		/* The request is its own answer. A client that is gone, or not reading, misses it.
		 */
		if (slabd_reply(cache, &request, request.object.handle, sizeof(*number), 0) < 0)
			check(slabd_release(cache, request.object.handle));
	}
}

static void ask(long number)
{
	/* An answer has its request's metadata, so it says which question it is to. */
	struct slabd_envelope envelope = { sizeof(envelope), &number, sizeof(number) };
	struct slabd_message answer;
	struct slabd_object object;

	check(slabd_queue_create(cache, NULL, NULL, &envelope.reply_to));
	check(slabd_acquire(cache, &object));
	*(long *)object.data = number;
	check(slabd_send_envelope(requests, object.handle, sizeof(number), &envelope, -1));
	check(slabd_receive(envelope.reply_to, -1, &answer));
	printf("%ld squared is %ld\n", *(const long *)answer.meta, *(long *)answer.object.data);
	check(slabd_release(cache, answer.object.handle));
	slabd_queue_close(envelope.reply_to);
}

static pid_t start(long client)
{
	const pid_t pid = fork();

	if (pid < 0)
		err(1, "cannot fork");
	if (pid > 0)
		return pid;
	client ? ask(client) : serve();
	exit(0);
}

int main(void)
{
	const struct slabd_cache_options options = { sizeof(options), sizeof(long),
						     .flags = SLABD_CACHE_TEMPORARY };
	pid_t processes[1 + CLIENTS];
	slabd *daemon;

	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, "squares", &options, &cache));
	check(slabd_queue_create(cache, "requests", NULL, &requests));
	for (long i = 0; i <= CLIENTS; i++)
		processes[i] = start(i);
	for (long i = CLIENTS; i > 0; i--)
		waitpid(processes[i], NULL, 0);
	check(slabd_queue_shutdown(requests));
	waitpid(processes[0], NULL, 0);
	return 0;
}
