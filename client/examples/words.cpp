/* words: sends three words through a queue, and prints them as they come. */
#include <cstring>
#include <iostream>
#include <slabd.hpp>

using namespace std::chrono_literals;

int main()
try {
	slabd_cache_options options{};

	options.object_size = 64;
	options.flags = SLABD_CACHE_TEMPORARY;
	slab::cache cache = slab::connection().create("words", options);
	slab::queue words = cache.create_queue("words");

	for (const std::string_view word : { "one", "two", "three" }) {
		slab::object object = cache.acquire();

		std::memcpy(object.data(), word.data(), word.size());
		words.send(std::move(object), word.size());
	}
	/* Each message is released at the end of its turn. */
	while (const std::optional<slab::message> message = words.receive(10ms))
		std::cout << std::string_view(static_cast<const char *>(message->data()),
					      message->size())
			  << '\n';
} catch (const std::exception &error) {
	std::cerr << error.what() << '\n';
	return 1;
}
