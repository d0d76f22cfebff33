"""Runs each token through the experts that were chosen for it.

`jax.jit` needs fixed shapes, but the number of tokens that an expert gets changes with the data. So
the tokens are sorted by expert and cut into *groups* of one size, each for a single expert. A busy
expert gets several groups, and an expert's last group is filled up with rows that nobody reads.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtutor.effects import Random, Request
from jaxtutor.nn.stack import Stacked
from jaxtutor.tree.layer import Model, Wrapper
from jaxtutor.tree.node import static, with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.sharding import explicit_sharding_of
from jaxtutor.tree.walk import Place, type_name


class Experts(Stacked):
    """The experts of a mixture, stored as one layer. `experts[3]` gives one of them.

    An expert must treat each token alone, as an `MLP` does.

    Attributes:
        each: One layer that holds the arrays of all. Every array has the expert axis first.
        length: The number of experts.
        sparse: If false, every expert always runs on every token. The result is the same.
    """

    supports_kv_cache = True
    _axis_name = "expert"

    sparse: bool = static(default=True, kw_only=True, repr=False)

    def __call__(
        self, x: Float[Array, "*batch width"], chosen: Int[Array, "*batch top"]
    ) -> Float[Array, "*batch top width"]:
        self._check_layer_axis()
        chosen = jnp.broadcast_to(chosen, (*x.shape[:-1], chosen.shape[-1]))
        # JAX can't move tokens along an axis that is explicitly split among devices.
        if self.share_of_work(chosen.shape) < 1 and not explicit_sharding_of(x):
            return _run_chosen_experts(self, x, chosen)
        return _run_all_experts(self, x, chosen)

    def share_of_work(self, chosen_shape: tuple[int, ...]) -> float:
        """Returns the work of a call, as a share of running every expert on every token."""
        *batch_shape, top = chosen_shape
        token_count = math.prod(batch_shape)
        is_watched = any(_needs_tokens_in_order(place.node) for place in Place(self.each).walk())
        if is_watched or not self.sparse or token_count == 0:
            return 1
        group_count, group_size = _group_shape(token_count * top, self.length)
        return min(group_count * group_size / (self.length * token_count), 1)

    def summary(self) -> str:
        return f"{self.length} × {type_name(self.each)}, side by side"

    def _why_no_child(self, step: str) -> str:
        return " The experts share the path `each`, and their arrays have the expert axis first."


def with_dense_experts(model: Model) -> Model:
    """Returns a model that computes the same, but never moves tokens from one row to another.

    Tools that read a trace use this, because they could not tell that the tokens move back.
    """
    places = [place for place in Place(model).walk() if type(place.node) is Experts]
    return rewrite(model, places, lambda _, experts: with_fields(experts, sparse=False))


def _needs_tokens_in_order(node: object) -> bool:
    """Returns whether a node may read or change activations, as a capture or a patch does."""
    if isinstance(node, Wrapper):
        return not node._changes_only_weights
    return isinstance(node, Request) and not isinstance(node, Random)


def _run_all_experts(experts: Experts, x: Array, chosen: Array) -> Array:
    """Runs every expert on every token, and keeps the chosen outputs. This is the plain way."""
    outputs = jax.vmap(lambda expert: expert(x), axis_size=len(experts))(experts.each)
    outputs = jnp.moveaxis(outputs, 0, -2)  # [..., expert, width]
    return jnp.take_along_axis(outputs, chosen[..., None], axis=-2)  # [..., top, width]


def _run_chosen_experts(experts: Experts, x: Array, chosen: Array) -> Array:
    """Returns what `_run_all_experts` does, with at most twice the work of the chosen experts."""
    width = x.shape[-1]
    top = chosen.shape[-1]
    group_count, group_size = _group_shape(chosen.size, len(experts))
    row_of_job, expert_of_group = _assign_rows(chosen.ravel(), len(experts))

    # A job is one token together with one of its experts. Each job has a row in some group.
    token_of_job = jnp.arange(chosen.size) // top  # [job]
    token_of_row = jnp.zeros(group_count * group_size, int).at[row_of_job].set(token_of_job)
    rows = jnp.asarray(x).reshape(-1, width)[token_of_row]  # [row, width]
    groups = rows.reshape(group_count, group_size, width)

    def run_group(index: Array, group: Array) -> Any:
        expert = jax.tree.map(lambda array: jnp.asarray(array)[index], experts.each)
        return expert(group)

    outputs = jax.vmap(run_group)(expert_of_group, groups)  # [group, row, width]
    outputs = outputs.reshape(group_count * group_size, -1)  # [row, width]
    outputs = outputs.at[row_of_job].get(mode="fill")  # [job, width]
    return outputs.reshape(*chosen.shape, -1)


def _group_shape(job_count: int, expert_count: int) -> tuple[int, int]:
    """Returns a number of groups and their size, with room for the jobs however they are routed."""
    size = math.ceil(job_count / expert_count)
    most_unused_rows = expert_count * (size - 1)  # each expert's last group may hold only one job
    return (job_count + most_unused_rows) // size, size


def _assign_rows(
    expert_of_job: Int[Array, " job"], expert_count: int
) -> tuple[Int[Array, " job"], Int[Array, " group"]]:
    """Returns the row of each job, counted through all the groups, and the expert of each group."""
    group_count, group_size = _group_shape(len(expert_of_job), expert_count)
    is_for_expert = expert_of_job[:, None] == jnp.arange(expert_count)  # [job, expert]

    # Each expert gets as many groups as its jobs need, straight after those of the expert before.
    groups_needed = (is_for_expert.sum(axis=0) + group_size - 1) // group_size  # [expert]
    end_group = jnp.cumsum(groups_needed)  # [expert]
    first_row = (end_group - groups_needed) * group_size  # [expert]
    expert_of_group = (jnp.arange(group_count)[:, None] >= end_group).sum(axis=-1)  # [group]
    # The groups that are left over repeat the first one's expert, which is sure to be in use.
    expert_of_group = jnp.where(expert_of_group < expert_count, expert_of_group, expert_of_group[0])

    # An expert's jobs fill its rows in order.
    earlier_jobs = jnp.cumsum(is_for_expert, axis=0) - 1  # [job, expert]
    row_of_job = jnp.where(is_for_expert, first_row + earlier_jobs, 0).sum(axis=-1)  # [job]
    # A patch may choose an expert that does not exist. That job gets no row, and gives NaN.
    row_of_job = jnp.where(is_for_expert.any(axis=-1), row_of_job, group_count * group_size)
    return row_of_job, expert_of_group
