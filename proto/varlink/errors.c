#include "proto/varlink/errors.h"

#include <errno.h>
#include <string.h>

#include "proto/varlink/wire.h"

/* An errno is sent as the first name that it has here. */
static const struct {
	int error;
	const char *name;
} errors[] = {
	{ ENOENT, "io.slabd.NoSuchCache" },
	{ EEXIST, "io.slabd.CacheExists" },
	{ EBUSY, "io.slabd.CacheBusy" },
	{ ENOSPC, "io.slabd.CacheFull" },
	{ EIDRM, "io.slabd.CacheGone" },
	{ ESRCH, "io.slabd.NoSuchPeer" },
	{ ESTALE, "io.slabd.StaleHandle" },
	{ ENOMEM, "io.slabd.OutOfMemory" },
	{ EMFILE, "io.slabd.OutOfDescriptors" },
	{ EDQUOT, "io.slabd.OverQuota" },
	{ EINVAL, "io.slabd.InvalidArgument" },
	{ EBADMSG, "io.slabd.BadMessage" },
	{ EPROTO, "io.slabd.WrongFormat" },
	{ EPIPE, "io.slabd.QueueShut" },
	{ EACCES, "org.varlink.service.PermissionDenied" },
	{ ENOENT, "io.slabd.NoSuchQueue" },
	{ EEXIST, "io.slabd.QueueExists" },
	{ EBUSY, "io.slabd.QueueBusy" },
	{ EINVAL, "org.varlink.service.InvalidParameter" },
	{ EINVAL, "org.varlink.service.ExpectedMore" },
	{ EOPNOTSUPP, "org.varlink.service.MethodNotFound" },
	{ EOPNOTSUPP, "org.varlink.service.InterfaceNotFound" },
};

const char *error_to_name(int error)
{
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (errors[i].error == -error)
			return errors[i].name;
	return "io.slabd.Failed";
}

int error_from_name(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (strcmp(errors[i].name, name) == 0)
			return -errors[i].error;
	return -EIO;
}

char *error_encode(const char *name, const char *sentence, json_t *fields)
{
	json_auto_t *owned = fields, *message = NULL;

	if (json_object_set_new(owned, "message", json_string(sentence)) == 0)
		message = json_pack("{ss sO}", "error", name, "parameters", owned);
	return message ? wire_encode(message) : NULL;
}
