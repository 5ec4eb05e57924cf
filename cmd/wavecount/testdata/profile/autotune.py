"""Lets Triton's autotuner choose a configuration for three kernels. For each it prints a line of JSON
with the choice, and the milliseconds that the autotuner measured for every candidate."""
import json

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": n}) for n in (128, 256, 1024, 4096)], key=["n"])
@triton.jit
def add(to, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(to + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2, 8, 32)], key=["WIDTH"])
@triton.jit
def softmax(to, x, WIDTH: tl.constexpr):
    i = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + i).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(to + i, powers / tl.sum(powers, 0))


TILES = [(32, 32, 2), (64, 64, 4), (64, 128, 4), (128, 256, 8)]


@triton.autotune([triton.Config({"ROWS": r, "COLUMNS": c}, num_warps=w, num_stages=3) for r, c, w in TILES], key=["SIDE"])
@triton.jit
def matmul(to, a, b, SIDE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, SIDE, 64):
        k = first + tl.arange(0, 64)
        total = tl.dot(tl.load(a + rows * SIDE + k[None, :]), tl.load(b + k[:, None] * SIDE + columns), total)
    tl.store(to + rows * SIDE + columns, total)


SIDE = 4096
torch.manual_seed(0)
a, b, c = (torch.randn(SIDE, SIDE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
add[lambda config: (triton.cdiv(a.numel(), config["BLOCK"]),)](c, a, b, a.numel())
softmax[(SIDE,)](c, a, SIDE)
matmul[lambda config: (SIDE // config["ROWS"], SIDE // config["COLUMNS"])](c, a, b, SIDE)
for name, kernel in {"add": add, "softmax": softmax, "matmul": matmul}.items():
    times = {str(config): quantiles[0] for config, quantiles in kernel.configs_timings.items()}
    print(json.dumps({"kernel": name, "choice": str(kernel.best_config), "times": times}))
