"""Trains two transformer blocks in bfloat16 for three steps, or as many as its argument says, and
then does one large product and one large copy. It imports little, since a measurement starts it once
for each pass."""
import sys

import torch
import torch.nn.attention
import torch.nn.functional as F

WIDTH, HEADS, BATCH, LENGTH = 1024, 16, 8, 1024
torch.manual_seed(0)


def matrix(*shape):
    return torch.empty(shape, device="cuda", dtype=torch.bfloat16).normal_(0, 0.02)


blocks = [[matrix(rows * WIDTH, columns * WIDTH).requires_grad_() for rows, columns in [(3, 1), (1, 1), (4, 1), (1, 4)]] for _ in range(2)]
weights = [w for block in blocks for w in block]
inputs = matrix(BATCH, LENGTH, WIDTH)

for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
    x = inputs
    for qkv, out, up, down in blocks:
        q, k, v = F.linear(F.layer_norm(x, [WIDTH]), qkv).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.linear(attended.transpose(1, 2).flatten(2), out)
        x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, [WIDTH]), up)), down)
    gradients = torch.autograd.grad(x.float().square().mean(), weights)
    with torch.no_grad():
        for w, gradient in zip(weights, gradients):
            w.add_(gradient, alpha=-1e-3)

large = matrix(8192, 8192)
(large @ large).clone()
torch.cuda.synchronize()
