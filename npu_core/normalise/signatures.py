"""Chooses one of a file's signatures, since a board runs the first subgraph and nothing else."""

from dataclasses import replace

from npu_core.graph import Model, Operator, Signature
from npu_core.support.errors import InputError
from npu_core.support.suggest import suggest

_DEFAULT = "serving_default"


def select_signature(model: Model, name: str | None) -> str | None:
    """Make the chosen signature's subgraph the first, and forget the others. Returns what was done, if anything."""
    chosen = _chosen(model.signatures, name)
    if chosen is None or all(signature.subgraph == 0 for signature in model.signatures):
        return None
    others = [repr(signature.key) for signature in model.signatures if signature is not chosen]
    model.signatures = [chosen]
    drop_unused_subgraphs(model, chosen.subgraph)
    return f"Only the signature {chosen.key!r} was kept" + (f", and not {', '.join(others)}." if others else ".")


def _chosen(signatures: list[Signature], name: str | None) -> Signature | None:
    by_key = {signature.key or "": signature for signature in signatures}
    if name is not None:
        if name not in by_key:
            raise InputError(f"--signature: the model has no signature {name!r}. {suggest(name, by_key)}")
        return by_key[name]
    if len({signature.subgraph for signature in signatures}) > 1 and _DEFAULT not in by_key:
        raise InputError(
            f"The model has {len(signatures)} signatures, {', '.join(map(repr, by_key))}, and a board runs only one. "
            "Choose it with --signature."
        )
    return by_key.get(_DEFAULT) or next(iter(signatures), None)


def called_subgraphs(operator: Operator) -> dict[str, int]:
    """The subgraphs that an operator runs, by the option that names each."""
    fields = vars(operator.options) if operator.options is not None else {}
    return {name: index for name, index in fields.items() if name.endswith("SubgraphIndex") or name == "subgraph"}


def drop_unused_subgraphs(model: Model, entry: int = 0) -> int:
    """Keep `entry`, as the first, and the subgraphs that it reaches. Returns how many went."""
    kept = [entry]
    for index in kept:
        for operator in model.subgraphs[index].operators:
            for called in called_subgraphs(operator).values():
                if not 0 <= called < len(model.subgraphs):
                    raise InputError(f"The model is damaged: {operator.label} calls a subgraph that it lacks.")
                if called not in kept:
                    kept.append(called)
    kept[1:] = sorted(kept[1:])
    dropped = len(model.subgraphs) - len(kept)
    model.subgraphs = [model.subgraphs[index] for index in kept]
    for graph in model.subgraphs:
        for operator in graph.operators:
            for name, called in called_subgraphs(operator).items():
                setattr(operator.options, name, kept.index(called))
    model.signatures = [replace(s, subgraph=kept.index(s.subgraph)) for s in model.signatures if s.subgraph in kept]
    return dropped
