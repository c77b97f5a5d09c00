"""Training one graph exactly across the processes of a ``torch.distributed`` group."""

from pyg_magna.distributed.model import shard
from pyg_magna.distributed.refusals import ShardingError

__all__ = ["ShardingError", "shard"]
