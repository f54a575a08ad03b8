"""The points that are compared."""

KIB, MIB = 1 << 10, 1 << 20

RANKS = (2, 4, 8)
GPU_SIZES = (KIB, 32 * KIB, 256 * KIB, 2 * MIB, 16 * MIB, 256 * MIB)
HOST_SIZES = (64, KIB, 32 * KIB, 256 * KIB, 2 * MIB, 16 * MIB)
TCP_SIZES = (256 * KIB, 2 * MIB, 16 * MIB)
LARGE = GPU_SIZES[-1]
# The tensor-parallel job: 128 x 8192 in bfloat16.
LAYER_RANKS, LAYER_BYTES = 8, 2 * MIB
# GPU memory over TCP, a node for each rank, beside NVIDIA's NCCL.
NET_RANKS, NET_SIZES = 4, (KIB, 32 * KIB, MIB, 32 * MIB)
NET_COLLECTIVES = ("allreduce", "allgather", "alltoall", "sendrecv")
# Ordinary GPU memory on one node, beside NVIDIA's NCCL.
NODE_SIZES = tuple(KIB << 3 * step for step in range(7))
NODE_COLLECTIVES = ("allreduce", "allgather", "reducescatter", "broadcast", "reduce", "alltoall", "sendrecv")


def torch_sizes(ranks: int) -> tuple[int, ...]:
    """PyTorch hangs above 2 MiB when 8 ranks share a GPU."""
    return tuple(size for size in GPU_SIZES if ranks <= 4 or size <= 2 * MIB)


def parse_size(text: str) -> int:
    unit = {"K": KIB, "M": MIB, "G": KIB * MIB}.get(text[-1:].upper())
    size = int(text[:-1]) * unit if unit else int(text)
    if size < 1:
        raise ValueError(text)
    return size


def size_name(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
