"""PyTorch Geometric's LightGCN in its fastest configuration, with a prenormalized CSR graph."""

from typing import Any

import torch
from torch_geometric.nn import LightGCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.peers.common import BATCH_SIZE, DIMENSIONS, L2, LAYERS, measure_median_seconds, run_task


def time_step(data: Any) -> dict[str, Any]:
    users = torch.from_numpy(data["users"]).long()
    first_item = int(users.max()) + 1
    items = torch.from_numpy(data["items"]).long() + first_item
    node_count = int(items.max()) + 1
    edges = torch.stack([torch.cat([users, items]), torch.cat([items, users])])
    graph = to_torch_csr_tensor(*gcn_norm(edges, None, node_count, add_self_loops=False), size=node_count)
    model = LightGCN(node_count, DIMENSIONS, LAYERS, normalize=False)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    def run_step() -> None:
        indices, negatives = (
            torch.randint(len(users), (BATCH_SIZE,)),
            torch.randint(first_item, node_count, (BATCH_SIZE,)),
        )
        pairs = torch.stack([users[indices].repeat(2), torch.cat([items[indices], negatives])])
        optimizer.zero_grad()
        model.recommendation_loss(*model(graph, pairs).chunk(2), pairs.unique(), lambda_reg=L2).backward()
        optimizer.step()

    return {"seconds": measure_median_seconds(run_step, 15, warmup_count=2)}


run_task({"step": time_step})
