"""One rank of a JAX job that jobs.py starts. Usage: jax_job.py START_FILE CHECK..."""

import functools
import sys
from collections.abc import Callable

import jax
import numpy as np
from arrays import COUNTS, expect, inputs
from harness import LOOPBACK, ON_GPU, RANK, RANKS, SIZE, Runner, require, shared_port
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "ranks"


def init() -> None:
    if not ON_GPU:  # JAX has no setting that keeps gloo on loopback
        native = jax._src.lib._jax
        native.make_gloo_tcp_collectives = functools.partial(native.make_gloo_tcp_collectives, hostname=LOOPBACK)
    address = f"{LOOPBACK}:{shared_port()}"
    jax.distributed.initialize(address, SIZE, RANK, local_device_ids=[0], cluster_detection_method="deactivate", coordinator_bind_address=address)
    owners = sorted(device.process_index for device in jax.devices())
    require(f"the devices belong to the processes {owners}", owners == list(RANKS))


def shutdown() -> None:
    jax.distributed.shutdown()


def compare(collective: Callable[[jax.Array], jax.Array], reference: Callable[[np.ndarray], np.ndarray]) -> None:
    """The collective maps this rank's input to its output. The reference maps all inputs to that output."""
    mesh = Mesh(np.array(sorted(jax.devices(), key=lambda device: device.process_index)), (AXIS,))
    by_rank = PartitionSpec(AXIS)
    function = jax.jit(jax.shard_map(lambda x: collective(x[0])[None], mesh=mesh, in_specs=by_rank, out_specs=by_rank))
    for count, dtype in zip(COUNTS, ("int32", "float32"), strict=True):
        for sign in (1, -1):  # the second call finds the first one's program
            x = sign * inputs(count, dtype)
            y = function(jax.make_array_from_callback(x.shape, NamedSharding(mesh, by_rank), x.__getitem__))
            expect(f"the result for {count} {dtype}", np.asarray(y.addressable_data(0))[0], reference(x))


def psum() -> None:
    compare(lambda x: lax.psum(x, AXIS), lambda x: x.sum(0))


def all_gather() -> None:
    compare(lambda x: lax.all_gather(x, AXIS), lambda x: x)


def psum_scatter() -> None:
    compare(lambda x: lax.psum_scatter(x, AXIS), lambda x: x.sum(0)[RANK])


def all_to_all() -> None:
    compare(lambda x: lax.all_to_all(x, AXIS, 0, 0), lambda x: x[:, RANK])


def ppermute() -> None:
    compare(lambda x: lax.ppermute(x, AXIS, [(rank, (rank + 1) % SIZE) for rank in RANKS]), lambda x: x[RANK - 1])


if __name__ == "__main__":
    sys.exit(Runner().run_job(sys.argv[1], [init, *(globals()[name] for name in sys.argv[2:]), shutdown]))
