"""The layers' equations with dense fp64 matrices. Shares no code with the package or with PyG."""

import torch


def attention_matrix(edges, scores, targets, sources, top_k=None):
    """[H, targets, sources] from (source, target) pairs and their scores [E, H]."""
    matrix = scores.new_zeros(scores.size(1), targets, sources) + scores[:0].sum()
    for target in range(targets):
        mine = [k for k, (_, i) in enumerate(edges) if i == target]
        if not mine:
            continue
        row = scores[mine]
        weight = (row - row.max(0).values).exp()
        if top_k is not None and len(mine) > top_k:
            weight = weight * (row >= row.topk(top_k, dim=0).values[-1])
        spread = torch.eye(sources, dtype=torch.double)[[edges[k][0] for k in mine]]
        matrix[:, target] = matrix[:, target] + (weight / weight.sum(0)).T @ spread
    return matrix


def power_series(matrix, value, theta):
    """sum_k theta_k A^k V for value [N, H, C]."""
    term, total = value.transpose(0, 1), 0 * matrix.sum()
    for weight in theta:
        total, term = total + weight * term.transpose(0, 1), matrix @ term
    return total


def pagerank_theta(K, alpha):
    return [alpha * (1 - alpha) ** k for k in range(K)] + [(1 - alpha) ** K]


def _loop_feature(conv, entering, width):
    fill = conv.fill_value
    if not isinstance(fill, str):
        return torch.as_tensor(fill).double().cpu().expand(width)
    if not entering:
        return torch.zeros(width, dtype=torch.double)
    reduce = {"mean": torch.mean, "add": torch.sum, "max": torch.amax, "min": torch.amin}[fill]
    return reduce(torch.stack(entering), 0)


def magna(
    conv,
    x,
    edge_index,
    edge_attr=None,
    edge_type=None,
    rel_emb=None,
    edge_mask=None,
    edge_weight=None,
):
    """The output of a MAGNAConv or RMAGNAConv, and its attention matrix."""
    p = {name: value.double().cpu() for name, value in conv.named_parameters()}
    pair = isinstance(x, tuple)
    x_src, x_dst = (t.double().cpu() for t in (x if pair else (x, x)))
    size = len(x_dst)

    def project(name, features):
        weight = p.get(f"{name}.weight", p["lin.weight"])
        return (features @ weight.T).view(len(features), conv.heads, conv.out_channels)

    edges = [tuple(edge) for edge in edge_index.T.tolist()]
    features = [None] * len(edges) if edge_attr is None else list(edge_attr.double().cpu())
    if edge_type is not None:
        table = p["rel_emb"] if rel_emb is None else rel_emb.double().cpu()
        features = [table[k] for k in edge_type.tolist()]
    one = torch.ones((), dtype=torch.double)
    weights = [one] * len(edges) if edge_weight is None else list(edge_weight.double().cpu())
    listed = list(zip(edges, features, weights, strict=True))
    if edge_mask is not None:
        listed = [item for item, kept in zip(listed, edge_mask.tolist(), strict=True) if kept]
    listed = [item for item in listed if item[2] != 0]
    if conv.add_self_loops and not pair and edge_type is None:
        listed = [item for item in listed if item[0][0] != item[0][1]]
    for node in range(0 if pair else size):
        entering = [feature for (_, i), feature, _ in listed if i == node]
        if conv.add_self_loops or not entering:
            feature = p.get("loop_emb")
            if edge_attr is not None:
                feature = _loop_feature(conv, entering, edge_attr.size(1))
            listed.append(((node, node), feature, one))

    edges = [edge for edge, _, _ in listed]
    sources, targets = [j for j, _ in edges], [i for _, i in edges]
    value, own = project("lin", x_src), project("lin_dst", x_dst)
    key, query = project("lin_src", x_src)[sources], own[targets]

    def leaky(z):
        return torch.where(z > 0, z, conv.negative_slope * z)

    scores = {
        "magna": lambda: p["att_src"] * key.tanh() + p["att_dst"] * query.tanh(),
        "gat": lambda: p["att_src"] * key + p["att_dst"] * query,
        "gatv2": lambda: p["att"] * leaky(key + query),
        "cosine": lambda: p["beta"] * torch.cosine_similarity(key, query, -1).unsqueeze(-1),
        "dot": lambda: key * query / conv.out_channels**0.5,
    }[conv.score]().sum(-1)
    if listed and listed[0][1] is not None:
        related = project("lin_rel", torch.stack([feature for _, feature, _ in listed]))
        scores = scores + (p["att_rel"] * related.tanh()).sum(-1)
    scores = leaky(scores) if conv.score in ("magna", "gat") else scores
    if listed:
        scores = scores + torch.stack([weight for _, _, weight in listed]).log().unsqueeze(1)
    matrix = attention_matrix(edges, scores, size, len(x_src), conv.top_k)

    theta = p["theta_logits"].softmax(0) if "theta_logits" in p else conv.theta
    if "theta_gate" in p:
        theta = p["theta_gate"].view(-1, conv.heads, conv.out_channels)
    if pair:
        shares = (conv.alpha, 1 - conv.alpha) if theta is None else (theta[0], sum(theta[1:]))
        reached = torch.tensor([i in targets for i in range(size)], dtype=torch.bool).view(-1, 1, 1)
        gathered = (matrix @ value.transpose(0, 1)).transpose(0, 1)
        out = shares[0] * own + shares[1] * torch.where(reached, gathered, own)
    else:
        out = power_series(
            matrix, value, pagerank_theta(conv.K, conv.alpha) if theta is None else theta
        )

    out = out.flatten(1) if conv.concat else out.mean(1)
    if conv.residual:
        out = out + x_dst @ p["res.weight"].T
    return out + p.get("bias", 0), matrix


def relation_matrices(edge_index, edge_type, weight, num_nodes, num_relations):
    """``[types, targets, sources]``: the facts, then their inverses."""
    forward = weight.new_zeros(num_relations, num_nodes, num_nodes)
    forward = forward.index_put((edge_type, edge_index[1], edge_index[0]), weight, accumulate=True)
    return torch.cat([forward, forward.mT])


def normed_update(message, x, weight, norm):
    mixed = message @ weight[0] + x @ weight[1]
    unit = mixed / (mixed.square().mean(-1, keepdim=True) + 1e-5).sqrt()
    return x + (unit * norm[0] + norm[1]).relu()


def path_magna(model, edge_index, edge_type, head, relation, num_nodes, mask):
    """One query at a time, with a state for every entity."""
    matrices = relation_matrices(edge_index, edge_type, mask, num_nodes, model.num_relations)
    as_source, as_target = matrices.sum(1).log1p(), matrices.sum(2).log1p()
    features = as_source.T @ model.features
    features = normed_update(features, features, model.encoder.weight, model.encoder.norm)
    matrices = matrices / matrices.sum(2, keepdim=True).clamp(min=1) ** model.degree_power
    rows = []
    for given, asked in zip(head, relation, strict=True):
        query, reached = model.query[asked], torch.arange(num_nodes, device=head.device) == given
        x = features + torch.where(reached[:, None], model.start[asked], query)
        for conv, update in zip(model.convs, model.updates, strict=True):
            score = x @ model.score[0]
            better = ((score[None] > score[:, None]) & reached).sum(1)
            sends = reached & (better < (model.frontier or num_nodes))
            by_node = (score + conv.att_bias).sigmoid() * sends
            by_type = conv.lin_att(query).view(len(matrices), -1).sigmoid()
            alpha = 2 * torch.einsum("rij,j,rc->rijc", matrices, by_node, by_type)
            message = torch.einsum("rijc,jc,rc->ic", alpha, x, conv.relation)
            reached = reached | (matrices[:, :, sends] > 0).any(2).any(0)
            updated = normed_update(message, x, update.weight, update.norm)
            x = torch.where(reached[:, None], updated, x)
        found = reached * (x @ model.score[0] + model.bias[asked])
        rows.append(
            features @ model.prior[asked] + model.count_gain[asked] * as_target[asked] + found
        )
    return torch.stack(rows)
