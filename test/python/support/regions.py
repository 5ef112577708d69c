"""Branches and loops for the graph builder, each in its TOSA and scf forms.

A region is a Python function from its arguments to a list of tensors (to one, for a condition).
"""

import numpy as np

BRANCHES = ("tosa.cond_if", "scf.if")
LOOPS = ("tosa.while_loop", "scf.while", "scf.for")


def branch(form, condition, operands, then, otherwise):
    """`condition` is a one-element boolean tensor. `scf.if` captures the operands."""
    graph = condition.graph
    if form == "scf.if":
        regions = [
            graph.region([], _yielding(graph, "scf.yield", lambda side=side: side(*operands)))
            for side in (then, otherwise)
        ]
        inputs = [_extract(condition)]
    else:
        regions = [
            graph.region(_copies(operands), _yielding(graph, "tosa.yield", side))
            for side in (then, otherwise)
        ]
        inputs = [condition, *operands]
    results = _copies(regions[0 if condition.value.item() else 1][1])
    graph.statement(form, inputs, results, regions=[text for text, _ in regions])
    return results


def while_loop(form, first, condition, body):
    graph = first[0].graph

    def test(*carried):
        proceed = condition(*carried)
        if form == "scf.while":
            graph.statement("scf.condition", [_extract(proceed), *carried], [])
        else:
            graph.statement("tosa.yield", [proceed], [])

    terminator = "scf.yield" if form == "scf.while" else "tosa.yield"
    test_text, _ = graph.region(_copies(first), test)
    body_text, yielded = graph.region(_copies(first), _yielding(graph, terminator, body))
    results = _copies(yielded)
    graph.statement(form, first, results, regions=[test_text, body_text])
    return results


def for_loop(limits, first, body):
    """`limits` is (start, stop, step). The body's first argument is the index."""
    graph = first[0].graph
    bounds = [_index(graph, limit) for limit in limits]
    arguments = _copies([bounds[0], *first])
    text, yielded = graph.region(arguments, _yielding(graph, "scf.yield", body))
    results = _copies(yielded)
    graph.statement("scf.for", [*bounds, *first], results, regions=[text])
    return results


def repeat(form, trips, first, body):
    """Runs `body` this many times, in any form of loop. A while loop takes `trips` as an input."""
    graph = first[0].graph
    if form == "scf.for":
        return for_loop((0, trips, 1), first, lambda _, *carried: body(*carried))
    return while_loop(
        form,
        [graph.argument("i32", [trips]), *first],
        lambda left, *_: left > 0,
        lambda left, *carried: [left - 1, *body(*carried)],
    )[1:]


def _yielding(graph, terminator, build):
    def yielding(*arguments):
        results = build(*arguments)
        graph.statement(terminator, results, [])
        return results

    return yielding


def _copies(tensors):
    return [x.graph.tensor(x.element, x.value, x.type) for x in tensors]


def _index(graph, number):
    return graph.emit("arith.constant", [], "index", number, f"value = {number} : index", "index")


def _extract(condition):
    graph = condition.graph
    operands = [condition, *(_index(graph, 0) for _ in condition.shape)]
    return graph.emit("tensor.extract", operands, "i1", np.ravel(condition.value)[0], type_="i1")
