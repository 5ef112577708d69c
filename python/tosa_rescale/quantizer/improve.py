"""Chooses the ranges and rounds the weights."""

from .calibrate import Observations
from .layer_inputs import gather_inputs
from .model import Model
from .plan import Plan
from .ranges import Layout, choose_ranges
from .weights import layers_of, round_weights


def improve(model: Model, layout: Layout, observations: Observations) -> Plan:
    choices = choose_ranges(layout, observations)
    inputs = gather_inputs(model, layers_of(model.module), {}, model.recordings)
    return Plan(choices, round_weights(model.module, {}, choices, inputs))
