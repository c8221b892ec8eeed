/*
 * libslabd for C++17: owners that can be moved and not copied. They may be destroyed in any order.
 *
 * A call with a timeout gives an empty std::optional, or false, when that has passed. Every other
 * failure is a std::system_error, and so is a signal that interrupts a wait. slabd.h describes each
 * call, and native_handle() gives what those take that are not wrapped here.
 */
#ifndef SLABD_HPP
#define SLABD_HPP

#include <cerrno>
#include <chrono>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <slabd.h>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace slab
{

namespace detail
{

inline int check(int result)
{
	if (result < 0)
		throw std::system_error(-result, std::generic_category(), slabd_last_error());
	return result;
}

template <class Handle> Handle *unless_moved(Handle *handle)
{
	if (!handle)
		throw std::system_error(ESTALE, std::generic_category(),
					"this owner has been moved from");
	return handle;
}

inline bool in_time(int result)
{
	return result != -EAGAIN && result != -ETIMEDOUT && check(result) >= 0;
}

/* Rounded up. Beyond the 24 days that an int holds, a wait has no end. */
template <class Rep, class Period> int milliseconds(std::chrono::duration<Rep, Period> timeout)
{
	if (std::chrono::duration<double, std::milli>(timeout).count() >= INT_MAX)
		return -1;
	return timeout > timeout.zero()
		       ? static_cast<int>(
				 std::chrono::ceil<std::chrono::milliseconds>(timeout).count())
		       : 0;
}

/* A queue keeps its cache open, and an object keeps both. */
struct open_queue {
	std::shared_ptr<slabd_cache> cache;
	std::unique_ptr<slabd_queue, void (*)(slabd_queue *)> handle{ nullptr, slabd_queue_close };
};

struct move_only {
	move_only() = default;
	move_only(move_only &&) = default;
	move_only &operator=(move_only &&) = default;
};

} // namespace detail

/* What this process holds or borrows. It is empty after it has been moved, sent or released. */
class object
{
      public:
	object() = default;
	object(object &&other) noexcept
	{
		swap(other);
	}
	object &operator=(object &&other) noexcept
	{
		object(std::move(other)).swap(*this);
		return *this;
	}

	/* A job that an exception destroys is unfinished, so it is requeued: it comes again if
	 * max_deliveries allows, and otherwise goes to the failed queue. */
	~object()
	{
		if (*this && !(source_ && std::uncaught_exceptions() > exceptions_ &&
			       slabd_requeue(source_->handle.get(), raw_.handle) == 0))
			slabd_release(cache_.get(), raw_.handle);
	}

	explicit operator bool() const noexcept
	{
		return raw_.handle != 0;
	}
	/* It must not be written through once the object is borrowed or has been cloned. */
	void *data() const noexcept
	{
		return raw_.data;
	}
	std::size_t size() const noexcept
	{
		return raw_.size;
	}
	slabd_handle native_handle() const noexcept
	{
		return raw_.handle;
	}

	object clone() const
	{
		return clone(size());
	}
	object clone(std::size_t length) const
	{
		slabd_object raw;

		detail::check(slabd_clone(attachment(), raw_.handle, length, &raw));
		return object(cache_, raw);
	}

	/* As the destructor does, but it reports a misuse that a debug option finds. */
	void release()
	{
		const int result = slabd_release(attachment(), raw_.handle);

		detach();
		detail::check(result);
	}

	/* For after a call of the C library has handed it on. It releases nothing. */
	slabd_handle detach() noexcept
	{
		source_.reset();
		return std::exchange(raw_, slabd_object{}).handle;
	}

      private:
	friend class cache;
	friend class message;
	friend class queue;

	object(std::shared_ptr<slabd_cache> owner, const slabd_object &raw)
	    : cache_(std::move(owner)), raw_(raw)
	{
	}

	slabd_cache *attachment() const
	{
		if (!*this)
			throw std::system_error(ESTALE, std::generic_category(),
						"the object is empty");
		return cache_.get();
	}

	void swap(object &other) noexcept
	{
		std::swap(cache_, other.cache_);
		std::swap(raw_, other.raw_);
		std::swap(source_, other.source_);
		std::swap(exceptions_, other.exceptions_);
	}

	std::shared_ptr<slabd_cache> cache_;
	slabd_object raw_{};
	std::shared_ptr<detail::open_queue> source_; /* of a message */
	int exceptions_ = 0;			     /* that were in flight when it was received */
};

/* An object that has been received. */
class message : public object
{
      public:
	message() = default;

	std::uint64_t sequence() const noexcept
	{
		return details_.sequence;
	}
	std::uint32_t deliveries() const noexcept
	{
		return details_.deliveries;
	}
	std::uint32_t dropped() const noexcept
	{
		return details_.dropped;
	}
	std::uint32_t flags() const noexcept
	{
		return details_.flags;
	}
	/* It is valid while the message is held. */
	std::string_view meta() const noexcept
	{
		return *this ? std::string_view(static_cast<const char *>(details_.meta),
						details_.meta_size)
			     : std::string_view();
	}

	void acknowledge()
	{
		detail::check(slabd_acknowledge(attachment(), native_handle()));
	}

	void requeue()
	{
		attachment();
		detail::check(slabd_requeue(source_->handle.get(), native_handle()));
		detach();
	}

	/* After a failure the answer is still the caller's. It may be this message. */
	void reply(object &&answer, std::size_t length)
	{
		detail::check(
			slabd_reply(attachment(), &details_, answer.native_handle(), length, -1));
		answer.detach();
	}

      private:
	friend class queue;

	message(const std::shared_ptr<detail::open_queue> &source, const slabd_message &details)
	    : object(source->cache, details.object), details_(details)
	{
		source_ = source;
		exceptions_ = std::uncaught_exceptions();
	}

	slabd_message details_{};
};

class queue;

struct envelope {
	std::string_view meta;
	const queue *reply_to = nullptr;
};

class queue : detail::move_only
{
      public:
	/* After a failure or a timeout, the object is still the caller's. With no envelope, a
	 * message keeps its own. */
	void send(object &&sent, std::size_t length, const envelope &with = {})
	{
		put(sent, length, with, -1);
	}

	template <class Rep, class Period>
	[[nodiscard]] bool send(object &&sent, std::size_t length,
				std::chrono::duration<Rep, Period> timeout,
				const envelope &with = {})
	{
		return put(sent, length, with, detail::milliseconds(timeout));
	}

	message receive()
	{
		return take(-1).value();
	}

	template <class Rep, class Period>
	std::optional<message> receive(std::chrono::duration<Rep, Period> timeout)
	{
		return take(detail::milliseconds(timeout));
	}

	void subscribe(std::uint32_t depth = 0, unsigned flags = 0)
	{
		detail::check(
			slabd_queue_subscribe(detail::unless_moved(native_handle()), depth, flags));
	}
	void shutdown()
	{
		detail::check(slabd_queue_shutdown(detail::unless_moved(native_handle())));
	}
	slabd_queue *native_handle() const noexcept
	{
		return open_ ? open_->handle.get() : nullptr;
	}

      private:
	friend class cache;

	/* `open` is given where to store the queue. */
	template <class Open>
	queue(std::shared_ptr<slabd_cache> owner, Open open)
	    : open_(std::make_shared<detail::open_queue>())
	{
		slabd_queue *opened;

		open_->cache = std::move(owner);
		detail::check(open(&opened));
		open_->handle.reset(opened);
	}

	bool put(object &sent, std::size_t length, const envelope &with, int timeout_ms)
	{
		const bool is_given = with.meta.data() || with.reply_to;
		const slabd_envelope raw{ sizeof(raw), with.meta.data(), with.meta.size(),
					  with.reply_to ? with.reply_to->native_handle()
							: nullptr };

		if (!detail::in_time(
			    is_given ? slabd_send_envelope(detail::unless_moved(native_handle()),
							   sent.native_handle(), length, &raw,
							   timeout_ms)
				     : slabd_send(detail::unless_moved(native_handle()),
						  sent.native_handle(), length, timeout_ms)))
			return false;
		sent.detach();
		return true;
	}

	std::optional<message> take(int timeout_ms)
	{
		slabd_message raw;

		if (!detail::in_time(
			    slabd_receive(detail::unless_moved(native_handle()), timeout_ms, &raw)))
			return std::nullopt;
		return message(open_, raw);
	}

	std::shared_ptr<detail::open_queue> open_;
};

/* An attachment. It ends with the last of its queues and objects. */
class cache : detail::move_only
{
      public:
	/* These wait for growth, and at the limit throw ENOSPC. */
	object acquire()
	{
		return acquire(object_size_);
	}
	object acquire(std::size_t size)
	{
		slabd_object raw;

		detail::check(
			slabd_acquire_size(detail::unless_moved(native_handle()), size, &raw));
		return object(handle_, raw);
	}

	/* These also wait for a release. */
	template <class Rep, class Period>
	std::optional<object> acquire(std::chrono::duration<Rep, Period> timeout)
	{
		return acquire(object_size_, timeout);
	}

	template <class Rep, class Period>
	std::optional<object> acquire(std::size_t size, std::chrono::duration<Rep, Period> timeout)
	{
		slabd_object raw;
		const int result =
			slabd_acquire_size_wait(detail::unless_moved(native_handle()), size,
						detail::milliseconds(timeout), &raw);

		if (result == -ENOSPC || !detail::in_time(result))
			return std::nullopt;
		return object(handle_, raw);
	}

	/* It sets struct_size. With an empty name, the queue is for replies. */
	queue create_queue(const std::string &name, slabd_queue_options options = {})
	{
		options.struct_size = sizeof(options);
		return queue(handle_, [&](slabd_queue **ret) {
			return slabd_queue_create(detail::unless_moved(native_handle()),
						  name.empty() ? nullptr : name.c_str(), &options,
						  ret);
		});
	}

	queue open_queue(const std::string &name)
	{
		return queue(handle_, [&](slabd_queue **ret) {
			return slabd_queue_open(detail::unless_moved(native_handle()), name.c_str(),
						ret);
		});
	}

	slabd_cache *native_handle() const noexcept
	{
		return handle_.get();
	}

      private:
	friend class connection;

	explicit cache(slabd_cache *opened) : handle_(opened, slabd_cache_close)
	{
		slabd_cache_options options{};

		options.struct_size = sizeof(options);
		detail::check(slabd_cache_get_options(opened, &options));
		object_size_ = options.object_size;
	}

	std::shared_ptr<slabd_cache> handle_;
	std::size_t object_size_ = 0;
};

class connection
{
      public:
	explicit connection(const char *socket_path = nullptr)
	{
		slabd *connected;

		detail::check(slabd_connect(socket_path, &connected));
		handle_.reset(connected);
	}

	/* It sets struct_size. */
	cache create(const std::string &name, slabd_cache_options options)
	{
		slabd_cache *opened;

		options.struct_size = sizeof(options);
		detail::check(slabd_cache_create(detail::unless_moved(native_handle()),
						 name.c_str(), &options, &opened));
		return cache(opened);
	}

	cache open(const std::string &name, unsigned flags = 0)
	{
		slabd_cache *opened;

		detail::check(slabd_cache_open_flags(detail::unless_moved(native_handle()),
						     name.c_str(), flags, &opened));
		return cache(opened);
	}

	slabd *native_handle() const noexcept
	{
		return handle_.get();
	}

      private:
	std::unique_ptr<slabd, void (*)(slabd *)> handle_{ nullptr, slabd_disconnect };
};

} // namespace slab

#endif
