"""Importing this does what Inductor does once in each process, whatever it compiles. That takes seconds."""

import torch
from torch._inductor import codecache, cpu_vec_isa
from torch._inductor.fx_passes import joint_graph

cpu_vec_isa.pick_vec_isa()
codecache.torch_key()
joint_graph.lazy_init(torch.device("cpu"))
