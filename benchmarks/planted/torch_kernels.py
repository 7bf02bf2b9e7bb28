"""The correct bases of the bugs that take torch tensors."""

import torch.nn.functional as F

CORRECT = {"unfold": F.unfold, "fold": F.fold, "conv_transpose2d": F.conv_transpose2d}
