"""A PyTorch script that knows nothing of wavecount: program.py [LAUNCHES].

It multiplies matrices from forked DataLoader workers and replays a CUDA graph.
It prints a checksum, and on standard error how long LAUNCHES small adds took.
"""
import hashlib
import sys
import time

import torch

torch.manual_seed(1)
weights = torch.randn(256, 256).cuda()
total = torch.randn(256, 256).cuda()
total.add_(weights)

# CUDA is running by now, so the workers are forked from a measured process.
batches = torch.utils.data.DataLoader(torch.randn(1024, 256), batch_size=256, num_workers=2, multiprocessing_context="fork")
for batch in batches:
    total.add_(batch.cuda() @ weights)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(5):
        total.mul_(0.5).add_(weights)
for _ in range(3):
    graph.replay()
torch.cuda.synchronize()

began = time.perf_counter()
for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 0):
    total.add_(weights)
torch.cuda.synchronize()
print(f"loop {time.perf_counter() - began:.4f} s", file=sys.stderr)
print("checksum", hashlib.sha256(repr(total.cpu().tolist()).encode()).hexdigest())
