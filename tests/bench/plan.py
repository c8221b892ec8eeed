"""Which workloads run on which peers, and the targets."""

MALLOCS = ["glibc", "jemalloc", "mimalloc"]
# "slabd" makes the calls, "inline" uses slabd-inline.h, and "release" is the latest release.
OURS = ["slabd", "inline", "release"]
POOLS = OURS + ["dpdk", "boost"]
ALLOCATION = {
    "pair": POOLS + MALLOCS + ["iceoryx"],
    "page": POOLS + MALLOCS + ["iceoryx"],
    "burst": POOLS + MALLOCS,
    "page-burst": POOLS + MALLOCS,
    "bulk": ["slabd", "release", "dpdk"],
    "class-pair": OURS,
    "sizes": OURS + MALLOCS,
    "sizes-200-out": OURS + MALLOCS,
    "deep-burst": POOLS + MALLOCS,
    "pair-2-processes": POOLS + MALLOCS + ["iceoryx"],
    "burst-2-processes": POOLS + MALLOCS,
    "pair-2-threads": POOLS + MALLOCS,
    "burst-2-threads": POOLS + MALLOCS,
    "burst-2-ticking": ["slabd", "release"],
    "hand-off": POOLS + ["iceoryx"],
    "fan-out": ["slabd", "release", "iceoryx"],
    "cold-growth": ["slabd", "release", "memfd"],
}
RINGS = ["slabd", "dpdk", "dpdk-single"]
MESSAGES = {
    "stream": ["slabd", "release", "pipe", "zeromq", "zenoh"],
    "stream-spinning": [*RINGS, "release"],
    "stream-64": RINGS,
    "stream-redelivery": ["slabd"],
    "stream-clones": ["slabd"],
    "stream-metadata": ["slabd"],
    "request": ["slabd"],
    "request-1000": ["slabd"],
    "batches": ["slabd", "pipe"],
    "batches-32-deep": ["slabd", "pipe"],
    "batches-spinning": [*RINGS, "release"],
    "round-trip": ["slabd", "pipe", "zeromq", "zenoh"],
    "round-trip-epoll": ["slabd", "pipe"],
    "round-trip-spinning": RINGS,
    "round-trip-64": RINGS,
    "broadcast": ["slabd", "iceoryx"],
    "broadcast-1024": ["slabd", "iceoryx"],
}
KILLED = ["slabd", "pipe", "zeromq", "dpdk", "iceoryx", "zenoh"]
WORKLOADS = MESSAGES | ALLOCATION

TWO_BURSTS = ["burst-2-processes", "burst-2-threads", "burst-2-ticking"]
# These are reported apart for CPUs that are near and far, and for a host that is quiet and busy.
BY_DISTANCE = [*TWO_BURSTS, "hand-off", *MESSAGES]
BY_LOAD = [*TWO_BURSTS, "pair", "page", "burst", "page-burst", "bulk", "sizes", "sizes-200-out",
           "class-pair", "pair-2-processes", "pair-2-threads"]
IN_PARALLEL = BY_DISTANCE + ["pair-2-processes", "pair-2-threads"]

# On a workload, a peer's time is to be at most so many times that of another peer, or its own on
# another workload. The target may depend on the conditions.
TARGETS = [
    ("stream", "slabd", "pipe", 0.1),
    ("stream-spinning", "slabd", "dpdk", 0.6),
    ("stream-spinning", "slabd", "dpdk-single", 1),
    ("stream-redelivery", "slabd", "stream-spinning", 1.2),
    ("stream-clones", "slabd", "stream-spinning", 2.5),
    ("stream-metadata", "slabd", "stream-spinning", 1.25),
    ("request", "slabd", "round-trip", 1.2),
    ("request-1000", "slabd", "round-trip", 1.2),
    ("batches", "slabd", "pipe", 0.8),
    ("batches-32-deep", "slabd", "pipe", 0.8),
    ("batches-spinning", "slabd", "release", 0.5),
    ("round-trip", "slabd", "pipe", 1.2),
    ("round-trip-epoll", "slabd", "pipe", 1.2),
    ("round-trip-spinning", "slabd", "dpdk", 0.8),
    ("broadcast", "slabd", "stream-spinning", 1.5),
    ("broadcast-1024", "slabd", "iceoryx", 0.12),
    ("pair", "inline", "dpdk", 1),
    ("pair", "slabd", "dpdk", 1.3),
    *((workload, "inline", "dpdk", 1.1) for workload in ("burst", "burst-2-processes")),
    ("bulk", "slabd", "dpdk", 3.3),
    ("hand-off", "slabd", "release", 0.5),
    ("class-pair", "slabd", "pair", 1.3),
    ("sizes", "slabd", "jemalloc", 0.35),
    *((workload, "slabd", "burst", {"near": 1.15, "far": 1.4}) for workload in TWO_BURSTS),
]
