"""What the fields share of Torch: devices, weights and the optimiser. Needs the `torch` extra."""

from ranvier.pipeline.base.extras import require_extra

require_extra("torch", "torch")
