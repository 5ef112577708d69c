"""Asks the compiler what it takes, so that the quantizer need not know its rules."""

from collections.abc import Sequence

from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_structure

from ..api import compile
from ..errors import CompileError, Diagnostic
from ..pytorch.export import unflatten
from ..pytorch.flat import Signature
from ..pytorch.graphs import ancestors, is_float, placeholders_of, regions_of, results_of, walk
from ..pytorch.origins import describe
from .calibrate import Observations
from .convert import convert, float_name
from .editing import ungrouped, variable_inputs
from .plan import Plan
from .ranges import choose_ranges, lay_out
from .weights import round_weights

# The kinds of refusal that no choice of scales changes.
_LASTING = ("unsupported", "target", "limit")
# Each pass of the compiler stops it, so a draft shows the refusals of one pass at a time.
_MOST_DRAFTS = 4


def refusals(program: ExportedProgram, target: str) -> Sequence[Diagnostic]:
    try:
        compile(program, target)
    except CompileError as error:
        return error.diagnostics
    return ()


def blamed_nodes(module: GraphModule, refused: Sequence[Diagnostic]) -> list[Node]:
    """The nodes of the float graph that stand at the refusals."""
    names = {_name_of(diagnostic) for diagnostic in refused}
    return [node for node in walk(module) if node.name in names]


def _name_of(diagnostic: Diagnostic) -> str:
    return float_name((diagnostic.op or "").rpartition("/")[2])


def stretches_at(blamed: Sequence[Node], inner: set[Node]) -> set[str]:
    """Names the ops left in float that lead to the blamed ones or on from them."""
    found, pending = inner.intersection(blamed), list(blamed)
    while pending:
        node = pending.pop()
        neighbours = [*node.all_input_nodes, *(node.users if node in inner else ())]
        fresh = inner.intersection(neighbours) - found
        found |= fresh
        pending += fresh
    return {ungrouped(node.name) for node in found}


def check_draft(module: GraphModule, observations: Observations, target: str) -> set[str]:
    """Compiles a rough int8 model. Names the ops of the stretches that cannot stay whole.

    Raises a `CompileError` with every op that cannot compile however it is quantized.
    """
    splits: set[str] = set()
    while True:
        layout = lay_out(module, (), observations, splits)
        choices = choose_ranges(layout, observations)
        draft = convert(module, Plan(choices, round_weights(module, choices, {}, {})))
        refused = refusals(_flat_program(draft), target)
        if not (more := stretches_at(blamed_nodes(module, refused), layout.stretches.inner)):
            break
        splits |= more
    integers = {x.name for x in walk(module) if not any(map(is_float, (x, *x.all_input_nodes)))}
    lasting: list[Diagnostic] = []
    for _ in range(_MOST_DRAFTS):
        fresh = [x for x in refused if x.kind in _LASTING or _name_of(x) in integers]
        lasting += fresh
        if not _cut_out(draft, blamed_nodes(draft, fresh)):
            break
        refused = [x for x in refusals(_flat_program(draft), target) if x.kind in _LASTING]
    if lasting:
        raise refusal_error(module, list(dict.fromkeys(lasting)), target)
    return splits


def _flat_program(module: GraphModule) -> ExportedProgram:
    names = [node.name for node in placeholders_of(module)]
    keys: list[str | None] = [None] * len(results_of(module))
    results = tree_structure(tuple(range(len(keys))))
    signature = Signature(tree_structure((tuple(names), {})), results, names, names, keys, {})
    return unflatten(module, (), signature, names)


def _cut_out(draft: GraphModule, blamed: list[Node]) -> bool:
    """Makes outputs of what these nodes read, and inputs of what they give."""
    graph, output = draft.graph, draft.graph.output_node()
    cut = [node for node in blamed if node.graph is graph and node.op == "call_function"]
    for node in cut:
        output.args = ((*results_of(draft), *variable_inputs(node)),)
        for result in [node] if isinstance(node.meta.get("val"), Tensor) else list(node.users):
            with graph.inserting_after(placeholders_of(draft)[-1]):
                stand_in = graph.placeholder(f"cut_{result.name}")
            stand_in.meta["val"] = result.meta.get("val")
            result.replace_all_uses_with(stand_in)
    graph.eliminate_dead_code()
    return bool(cut)


def refusal_error(module: GraphModule, refused: Sequence[Diagnostic], target: str) -> CompileError:
    advice = f"the model cannot compile for {target}{_where_to_cut(module, refused)}"
    return CompileError("\n".join([*map(str, refused), advice]), refused)


def _where_to_cut(module: GraphModule, refused: Sequence[Diagnostic]) -> str:
    """Names the tensors at the border of the larger piece that is free of the refused ops."""
    blamed = set(blamed_nodes(module, refused))
    holders = [x for x in module.graph.nodes if x in blamed or _holds_any(x, blamed)]
    ops = [node for node in module.graph.nodes if node.op == "call_function"]
    before, after = ancestors(holders), set(holders)
    for node in ops:
        if not after.isdisjoint(node.all_input_nodes):
            after.add(node)
    head, tail = ([x for x in ops if x not in lost] for lost in (after, before))
    if not holders or not (head or tail):
        return ""
    if len(head) >= len(tail):
        border = [node for node in head if not after.isdisjoint(node.users)]
        cure = "return {} from the model, and run the rest on the host"
    else:
        border = [x for x in ops if x in before and not before.issuperset(x.users)]
        cure = "compute {} on the host, and pass that to the model as input"
    return ": " + cure.format(", ".join(map(describe, border)) or "the other outputs alone")


def _holds_any(node: Node, blamed: set[Node]) -> bool:
    return any(not blamed.isdisjoint(walk(region)) for region in regions_of(node))
