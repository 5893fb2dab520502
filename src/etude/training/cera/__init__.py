"""CERA-MoA: several LoRA agents on one base, and a router that is trained with them."""
