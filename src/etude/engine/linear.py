"""A faster matrix product for decoding on x86 CPUs."""

import platform

import torch
from torch import Tensor

FEW_ROWS = range(4, 65)


class DecodingLinear(torch.nn.Linear):
    """For so few rows in float32, torch's default kernel takes twice as long as oneDNN's."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_inference_mode_enabled() and input.numel() // self.in_features in FEW_ROWS:
            output: Tensor = torch.ops.mkldnn._linear_pointwise(
                input, self.weight, self.bias, "none", [], ""
            )
            return output
        return super().forward(input)


def speed_up_decoding(model: torch.nn.Module) -> None:
    """Changes the class of the model's linear layers in place. Their weights stay as they are."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if is_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        for module in model.modules():
            plain = type(module) is torch.nn.Linear
            if plain and module.weight.is_cpu and module.weight.dtype == torch.float32:
                module.__class__ = DecodingLinear
