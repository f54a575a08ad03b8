"""A small Llama with random weights, which transformers loads with its own plan for tensor parallelism."""

import os

import torch
import torch.distributed as dist
from rank import DEVICE, MEETING, SIZE, expect_close, require
from torch.distributed.tensor import DTensor
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.distributed import DistributedConfig


def whole(x: torch.Tensor) -> torch.Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x


def transformers_tp() -> None:
    os.environ["LOCAL_RANK"] = str(DEVICE.index or 0)  # which it takes for the GPU's number
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=256, hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=8, num_key_value_heads=SIZE)
    reference = LlamaForCausalLM(config)  # it stays on the CPU
    reference.save_pretrained(MEETING / "llama")  # only rank 0 writes
    dist.barrier()
    model = LlamaForCausalLM.from_pretrained(MEETING / "llama", distributed_config=DistributedConfig(tp_size=SIZE), attn_implementation="eager")
    weight = model.model.layers[0].mlp.down_proj.weight
    require("the model was not split", isinstance(weight, DTensor) and weight.to_local().numel() * SIZE == weight.numel())

    tokens = torch.randint(config.vocab_size, (4, 33), generator=torch.Generator().manual_seed(0))
    got, want = model.train()(tokens.to(DEVICE), labels=tokens.to(DEVICE)), reference(tokens, labels=tokens)
    got.loss.backward()
    want.loss.backward()
    expect_close("the logits", whole(got.logits), want.logits)
    for name, parameter in model.named_parameters():
        expect_close(f"the gradient of {name}", whole(parameter.grad), reference.get_parameter(name).grad)
