"""Averages a tensor 300 times through NCCL, in a job of one rank. Its argument is a file for the rendezvous."""
import sys

import torch
import torch.distributed as distributed

distributed.init_process_group("nccl", init_method="file://" + sys.argv[1], rank=0, world_size=1, device_id=torch.device("cuda:0"))
x = torch.ones(1 << 24, device="cuda")
for _ in range(300):
    distributed.all_reduce(x, op=distributed.ReduceOp.AVG)
torch.cuda.synchronize()
distributed.destroy_process_group()
