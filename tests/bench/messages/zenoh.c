/* Zenoh's shared memory between two peers that know each other's socket, and scout for no others.
 */
#include <zenoh.h>

#include "tests/bench/messages.h"

#define POOL_BYTES (16 << 20)

static char endpoints[160];
static z_owned_session_t session;
static z_owned_publisher_t publisher;
static z_owned_subscriber_t subscriber;
static z_owned_fifo_handler_sample_t arrivals;
static z_owned_shm_provider_t pool;

static void peer_create(void)
{
	/* Otherwise the pools stay in /dev/shm. */
	CHECK(atexit(zc_cleanup_orphaned_shm_segments) == 0);
	snprintf(endpoints, sizeof(endpoints), "[\"unixsock-stream/%s/zenoh-%d\"]",
		 getenv("RUNTIME_DIRECTORY") ?: P_tmpdir, getpid());
}

static void session_open(int worker)
{
	const char *const settings[][2] = {
		{ "scouting/multicast/enabled", "false" },
		{ "scouting/gossip/enabled", "false" },
		{ "listen/endpoints", worker ? "[]" : endpoints },
		{ "connect/endpoints", worker ? endpoints : "[]" },
		{ "connect/retry", "{ period_init_ms: 1, period_max_ms: 1 }" },
		{ "open/return_conditions/connect_scouted", "false" },
	};
	z_owned_config_t config;

	z_config_default(&config);
	for (size_t i = 0; i < sizeof(settings) / sizeof(*settings); i++)
		CHECK(zc_config_insert_json5(z_loan_mut(config), settings[i][0], settings[i][1]) ==
		      Z_OK);
	CHECK(z_open(&session, z_move(config), NULL) == Z_OK);
}

static void publisher_open(const z_loaned_keyexpr_t *key)
{
	z_matching_status_t status = { false };
	z_publisher_options_t options;

	z_publisher_options_default(&options);
	options.congestion_control = Z_CONGESTION_CONTROL_BLOCK;
	options.is_express = workload.round_trip;
	CHECK(z_declare_publisher(z_loan(session), &publisher, key, &options) == Z_OK);
	CHECK(z_shm_provider_default_new(&pool, POOL_BYTES) == Z_OK);
	while (z_publisher_get_matching_status(z_loan(publisher), &status) == Z_OK &&
	       !status.matching)
		usleep(100);
}

/* Its own threads may run on any CPU. */
static void peer_enter(int worker)
{
	z_view_keyexpr_t keys[CHANNELS];
	z_owned_closure_sample_t callback;

	CHECK(sched_setaffinity(0, sizeof(allowed), &allowed) == 0);
	session_open(worker);
	z_view_keyexpr_from_str(&keys[0], "out");
	z_view_keyexpr_from_str(&keys[1], "back");
	z_fifo_channel_sample_new(&callback, &arrivals, QUEUE_DEPTH);
	CHECK(z_declare_subscriber(z_loan(session), &subscriber, z_loan(keys[!worker]),
				   z_move(callback), NULL) == Z_OK);
	if (!worker || workload.round_trip)
		publisher_open(z_loan(keys[worker]));
	pin(worker);
}

static inline void peer_produce(int channel, uint64_t first, size_t count)
{
	z_buf_layout_alloc_result_t allocation;
	z_owned_bytes_t payload;

	z_shm_provider_alloc_gc_defrag_blocking(&allocation, z_loan(pool), MESSAGE_SIZE);
	CHECK(allocation.status == ZC_BUF_LAYOUT_ALLOC_STATUS_OK);
	message_number(z_shm_mut_data_mut(z_loan_mut(allocation.buf)), first);
	CHECK(z_bytes_from_shm_mut(&payload, z_move(allocation.buf)) == Z_OK);
	CHECK(z_publisher_put(z_loan(publisher), z_move(payload), NULL) == Z_OK);
}

static inline size_t peer_consume(int channel, uint64_t first, size_t most)
{
	const z_loaned_shm_t *memory;
	z_owned_sample_t sample;

	CHECK(z_recv(z_loan(arrivals), &sample) == Z_OK);
	CHECK(z_bytes_as_loaned_shm(z_sample_payload(z_loan(sample)), &memory) == Z_OK);
	message_check(z_shm_data(memory), first);
	z_drop(z_move(sample));
	return 1;
}
