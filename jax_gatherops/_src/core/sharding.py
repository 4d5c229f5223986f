"""Shardings that are part of a type: explicit mesh axes, and the varying axes of shard_map."""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.core import ShapedArray
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from jax_gatherops._src.core.signature import Dim, Labels, Signature

T = TypeVar("T")


def mesh_axes(entry: Any) -> set[str]:
    """Those that one entry of a PartitionSpec names."""
    return set(entry) if isinstance(entry, tuple) else {entry} - {None}


class Placement:
    """The mesh axes of each label that may be sharded, from the first operand that is sharded along it."""

    def __init__(self, signature: Signature, avals: Sequence[ShapedArray]):
        self._signature = signature
        self._template = next((a for a in avals if not a.sharding.mesh.empty), avals[0])
        self._entries: dict[Any, Any] = {}
        taken: set[str] = set()
        for aval, labels in zip(avals, signature.operands):
            for label, entry in zip(labels, aval.sharding.spec.partitions):
                if (
                    entry
                    and signature.may_shard(label)
                    and label not in self._entries
                    and not taken & mesh_axes(entry)
                ):
                    self._entries[label] = entry
                    taken |= mesh_axes(entry)

    def sharding(self, labels: Labels) -> NamedSharding:
        return self._template.sharding.update(spec=PartitionSpec(*map(self._entries.get, labels)))

    def most_shards(self, label: int | str, devices: int) -> int:
        """Into how many parts at most XLA splits a dimension: automatic axes may go anywhere."""
        mesh = self._template.sharding.mesh
        elsewhere = set(mesh.explicit_axes) - mesh_axes(self._entries.get(label))
        return devices // math.prod(mesh.shape[axis] for axis in elsewhere)

    def parts(self, devices: int) -> int:
        """Into how many parts to cut the dimension of ``Signature.split``, for each to lie on one device."""
        split = self._signature.split
        if split is None or any(
            map(jax.export.is_symbolic_dim, (size := self._signature.sizes[split.label], split.shortest))
        ):
            return 1
        parts = math.gcd(size, self.most_shards(split.label, devices))
        shortest = (
            split.shortest if split.label in self._entries else max(split.shortest, split.shortest_if_unsure)
        )
        return parts if size >= parts * shortest else 1

    def aval(self, labels: Labels, dtype: DTypeLike, shape: tuple[Dim, ...] | None = None) -> ShapedArray:
        # A fresh ShapedArray would lose the varying axes, and give wrong gradients through shard_map.
        return self._template.update(
            shape=self._signature.shape(labels) if shape is None else shape,
            dtype=jax.numpy.dtype(dtype),
            sharding=self.sharding(labels),
            weak_type=False,
        )

    def results(self) -> list[ShapedArray]:
        return [
            self.aval(labels, dtype).update(weak_type=i in (self._signature.weak or ()))
            for i, (labels, dtype) in enumerate(self._signature.results)
        ]


def check_whole(name: str, aval: ShapedArray, axes: dict[int, str], allowed: Container[str] = ()) -> None:
    """Refuses an array that is sharded along one of the named ``axes``, unless that one is ``allowed``."""
    spec = aval.sharding.spec.partitions
    for axis, label in axes.items():
        if spec[axis] and label not in allowed:
            whole = PartitionSpec(*(None if d in axes else entry for d, entry in enumerate(spec)))
            raise ValueError(
                f"{name}: got {aval.str_short()}, whose {label} axis is sharded over {spec[axis]!r}; "
                f"expected it whole on each device. Use jax.sharding.reshard(array, {whole!r}) first."
            )


def align_batch(name: str, signature: Signature, operands: Sequence[Array]) -> list[Array]:
    """Brings the operands to the same sharding of the batch."""
    avals = [jax.typeof(x) for x in operands]
    placement = Placement(signature, avals)
    aligned = []
    for x, aval, labels in zip(operands, avals, signature.operands):
        spec = aval.sharding.spec.partitions
        named = {d: label for d, label in enumerate(labels) if isinstance(label, str)}
        check_whole(name, aval, named, set(filter(signature.may_shard, named.values())))
        wanted = placement.sharding(labels)
        if spec != wanted.spec.partitions:
            marked = aval.sharding.spec.update(partitions=wanted.spec.partitions)
            x = jax.sharding.reshard(x, wanted.update(spec=marked))
        aligned.append(x)
    return aligned


def varying_axes(x: Any) -> frozenset[str]:
    return jax.typeof(x).manual_axis_type.varying


def varying_over(x: Any, axes: frozenset[str]) -> Any:
    return lax.pcast(x, tuple(sorted(axes - varying_axes(x))), to="varying")


def with_rows_like(x: Array, axis: int, like: Array, like_axis: int = 0) -> Array:
    """``x``, whose ``axis`` is sharded over the same explicit mesh axes as that of ``like``."""
    own, other = (jax.typeof(a).sharding for a in (x, like))
    spec, entry = list(own.spec.partitions), other.spec.partitions[like_axis]
    if spec[axis] == entry:
        return x
    spec[axis] = entry
    return jax.sharding.reshard(x, (other if entry else own).update(spec=PartitionSpec(*spec)))


def while_loop(goes_on: Callable[[T], Array], advance: Callable[[T], T], carry: T) -> T:
    """``lax.while_loop``, whose carry varies over just those axes of shard_map that ``advance`` brings in."""

    def body(old: T) -> T:
        return jax.tree.map(lambda x, y: varying_over(x, varying_axes(y)), advance(old), old)

    leaves, structure = jax.tree.flatten(carry)
    while jax.sharding.get_abstract_mesh().manual_axes:
        results: Any = jax.make_jaxpr(body)(jax.tree.unflatten(structure, leaves)).out_avals
        wanted = [aval.manual_axis_type.varying for aval in results]
        if wanted == list(map(varying_axes, leaves)):
            break
        leaves = list(map(varying_over, leaves, wanted))
    return lax.while_loop(goes_on, body, jax.tree.unflatten(structure, leaves))


def align(name: str, signature: Signature, operands: Sequence[Array]) -> list[Array]:
    """Brings the operands to the same varying axes and the same sharding of the batch."""
    avals = [jax.typeof(x) for x in operands]
    varying = frozenset().union(*map(varying_axes, operands))
    aligned = [varying_over(x, varying) for x in align_batch(name, signature, operands)]
    for i, (labels, _) in enumerate(signature.results if signature.in_place else ()):
        if None in signature.operands[i]:  # vmap shares it, but each example changes it
            sharding = if_explicit(Placement(signature, avals).sharding(labels))
            aligned[i] = jax.numpy.broadcast_to(aligned[i], signature.shape(labels), out_sharding=sharding)
    return aligned


def with_result_shardings(f: Callable[..., Any], results: Sequence[ShapedArray]) -> Callable[..., Any]:
    """Lets plain ``jnp`` code run on an explicit mesh, whose gathers would each ask for a sharding."""
    mesh = results[0].sharding.mesh
    if not mesh.explicit_axes:
        return f
    return jax.sharding.auto_axes(f, axes=mesh.explicit_axes, out_sharding=[a.sharding for a in results])


def if_explicit(sharding: NamedSharding) -> NamedSharding | None:
    """What to pass as an ``out_sharding``."""
    return sharding if sharding.mesh.explicit_axes else None
