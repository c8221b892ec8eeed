/* slabd.hpp, against the daemon that this runs under. */
#include <array>
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <slabd.hpp>
#include <stdexcept>
#include <type_traits>

extern "C" {
#include <cmocka.h>
}

using namespace std::chrono_literals;

template <class... Owners>
constexpr bool are_move_only = ((std::is_nothrow_move_constructible_v<Owners> &&
				 std::is_nothrow_move_assignable_v<Owners> &&
				 !std::is_copy_constructible_v<Owners> &&
				 !std::is_copy_assignable_v<Owners>)&&...);
static_assert(
	are_move_only<slab::connection, slab::cache, slab::queue, slab::object, slab::message>);

/* It has room for two objects. */
static slab::cache make(const char *name)
{
	slabd_cache_options options{};

	options.object_size = 64;
	options.limit = 2;
	options.flags = SLABD_CACHE_TEMPORARY;
	return slab::connection().create(name, options);
}

template <class Call> static int errno_of(Call call)
{
	try {
		call();
	} catch (const std::system_error &error) {
		return error.code().value();
	}
	return 0;
}

static void an_object_is_released_once_by_its_last_owner(void **)
{
	slab::cache cache = make("owners");
	slab::object first = cache.acquire();
	{
		slab::object second = cache.acquire();
		const slab::object moved = std::move(second);

		assert_false(cache.acquire(1ms).has_value());
		assert_int_equal(errno_of([&] { cache.acquire(); }), ENOSPC);
	}
	first = cache.acquire();
	assert_true(cache.acquire(0s).has_value());
	first.release();
	assert_int_equal(errno_of([&] { first.release(); }), ESTALE);
}

static void a_timeout_is_no_error_and_leaves_the_object(void **)
{
	slab::cache cache = make("timeouts");
	slabd_queue_options options{};

	options.depth = 1;
	slab::queue queue = cache.create_queue("q", options);
	slab::object object = cache.acquire();

	assert_false(queue.receive(0ms).has_value());
	assert_false(queue.receive(500us).has_value());
	assert_false(queue.receive(-1s).has_value());
	assert_true(queue.send(cache.acquire(), 1, std::chrono::hours::max()));
	/* NOLINTBEGIN(bugprone-use-after-move) */
	assert_false(queue.send(std::move(object), 2, 1ms));
	assert_int_equal(queue.receive().size(), 1);
	queue.send(std::move(object), 2);
	assert_false(static_cast<bool>(object));
	/* NOLINTEND(bugprone-use-after-move) */
	queue.shutdown();
	assert_int_equal(queue.receive().size(), 2);
	assert_int_equal(errno_of([&] { queue.receive(1s); }), EPIPE);
}

static void an_error_has_the_librarys_sentence(void **)
{
	std::string text;

	try {
		slab::connection().open("missing");
	} catch (const std::system_error &error) {
		text = error.code() == std::errc::no_such_file_or_directory ? error.what() : "";
	}
	assert_non_null(std::strstr(text.c_str(), "\"missing\""));
}

static void a_job_that_throws_comes_again(void **)
{
	slab::cache cache = make("throws");
	slabd_queue_options options{};
	int attempts = 0;

	options.max_deliveries = 2;
	slab::queue queue = cache.create_queue("q", options);

	queue.send(cache.acquire(), 3);
	try {
		const slab::message job = queue.receive();

		throw std::runtime_error("the job failed");
	} catch (const std::runtime_error &) {
		attempts++;
	}
	while (const std::optional<slab::message> job = queue.receive(0s))
		assert_int_equal(job->deliveries(), ++attempts);
	assert_int_equal(attempts, 2);
}

static void a_clone_is_answered_with_its_metadata(void **)
{
	slab::cache cache = make("replies");
	slab::queue requests = cache.create_queue("q"), answers = cache.create_queue("");
	const slab::object original = cache.acquire();

	std::memcpy(original.data(), "ask", 3);
	requests.send(original.clone(), 3, slab::envelope{ "id 7", &answers });
	slab::message request = requests.receive();

	assert_memory_equal(request.data(), "ask", 3);
	assert_true(request.flags() & SLABD_MESSAGE_SHARED);
	request.reply(cache.acquire(), 5);
	assert_true(answers.receive().meta() == "id 7");
}

static void a_message_outlives_its_queue_and_cache(void **)
{
	slab::message message;
	{
		slab::cache cache = make("order");
		slab::queue queue = cache.create_queue("q");
		slab::object object = cache.acquire();

		std::memcpy(object.data(), "late", 4);
		queue.send(std::move(object), 4);
		slab::queue moved = std::move(queue);

		/* NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move) */
		assert_int_equal(errno_of([&] { queue.receive(); }), ESTALE);
		message = moved.receive();
	}
	assert_memory_equal(message.data(), "late", 4);
	message.release();
}

static void the_example_prints_its_words(void **)
{
	FILE *example = popen("words", "r"); /* NOLINT(cert-env33-c) */
	std::array<char, 32> said{};

	assert_true(fread(said.data(), 1, said.size() - 1, example) > 0);
	assert_int_equal(pclose(example), 0);
	assert_string_equal(said.data(), "one\ntwo\nthree\n");
}

int main()
{
	const CMUnitTest tests[] = {
		cmocka_unit_test(an_object_is_released_once_by_its_last_owner),
		cmocka_unit_test(a_timeout_is_no_error_and_leaves_the_object),
		cmocka_unit_test(an_error_has_the_librarys_sentence),
		cmocka_unit_test(a_job_that_throws_comes_again),
		cmocka_unit_test(a_clone_is_answered_with_its_metadata),
		cmocka_unit_test(a_message_outlives_its_queue_and_cache),
		cmocka_unit_test(the_example_prints_its_words),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
