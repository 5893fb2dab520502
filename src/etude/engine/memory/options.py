"""What a user asks of the hardware, before it is planned."""

from dataclasses import dataclass, replace

from etude.core.errors import InputError
from etude.engine.cpu.library import has_quick_integers
from etude.engine.memory.hardware import choose_device, choose_dtype, has_amx


@dataclass(frozen=True)
class ComputeOptions:
    """What the user has said. None leaves the choice to the plan."""

    device: str = "auto"
    dtype: str = "auto"
    memory: float | None = None
    """In GB."""
    batch_tokens: int | None = None
    four_bit: bool | None = False
    learns: bool = False
    learns_all: bool = False
    """Whether it changes all the weights, and not an adapter."""
    needs_float32: bool = False
    """Whether `auto` must not round the weights, because they were trained in float32."""
    reuses_activations: bool = False
    """Whether it can learn from those of its rollouts."""
    needs_start: bool = False
    """Whether the starting weights are needed beside the trained ones."""
    needs_critic: bool = False
    """Whether a second copy of the model, with a small adapter, is trained too."""
    agents: int = 0
    """How many keep an adapter of their own, with its optimiser if they learn."""
    shifts_head: bool = False
    """Whether ComPO searches over the output matrix."""
    fuses_layers: bool = True
    """False if it learns with an attention of its own, which the CPU's kernels do not have."""
    is_companion: bool = False
    """Whether it serves another model, as a judge does, and so takes little beyond its weights."""
    processes: int = 1
    neighbours: int = 1
    """Those of the processes that are on this host, with this one."""
    shard: bool | None = None
    int16: bool = False
    int8: bool = False
    may_stream: bool = False
    """Whether the command takes --expert-memory."""
    expert_bytes: int = 0
    expert_bits: int = 16
    predicts_routing: bool = False
    kv_bits: int = 0
    kv_disk: str = ""
    kv_keys: int = 0
    """These six are as in `ComputePlan`."""

    @property
    def cpu_only(self) -> str:
        """The flag that runs nowhere else, if one is given."""
        flags = {
            "--quantization int8": self.int8,
            "--expert-memory": self.expert_bytes,
            "--kv-bits": self.kv_bits,
            "--kv-disk": self.kv_disk,
        }
        return next(filter(flags.get, flags), "")


def settle(options: ComputeOptions) -> ComputeOptions:
    """With a device and a dtype in place of `auto`."""
    if options.int8:
        if options.device not in ("auto", "cpu") or options.dtype == "bfloat16":
            raise InputError("--quantization int8 runs on a CPU, beside float32.")
        return replace(options, device="cpu", dtype="float32")
    if options.cpu_only and options.device not in ("auto", "cpu"):
        raise InputError(f"{options.cpu_only} runs on a CPU. Leave out --device.")
    device = choose_device("cpu" if options.cpu_only else options.device)
    dtype = choose_dtype(options.dtype, device)
    if (options.dtype, device) == ("auto", "cpu") and options.learns_all and _integers_keep_up():
        dtype = "float32"  # A copy in bfloat16 rounds small updates away, and learns less.
    if options.dtype == "auto" and options.needs_float32:
        dtype = "float32"
    may_round = options.learns and (options.dtype, dtype, device) == ("auto", "float32", "cpu")
    int16 = options.int16 or (may_round and options.fuses_layers and has_quick_integers())
    return replace(options, device=device, dtype=dtype, int16=int16)


def _integers_keep_up() -> bool:
    """Whether 16-bit integers multiply about as fast as bfloat16 does."""
    return has_quick_integers() and not has_amx()
