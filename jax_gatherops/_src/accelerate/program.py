"""What a rule may ask about the jaxpr around an equation."""

import collections
from collections.abc import Iterable
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var
from jax.sharding import AbstractMesh

# JAX's own annotations don't say that the values here are arrays, with a shape and a dtype.
Atom = Any  # a Var or a Literal
Equation = Any  # a JaxprEqn


def variables(atoms: Iterable[Any]) -> list[Var]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


class Program:
    """One jaxpr, about to be lowered. The jaxprs inside its equations are programs of their own."""

    def __init__(self, jaxpr: Jaxpr, devices: int = 1, mesh: AbstractMesh | None = None):
        self.jaxpr: Any = jaxpr
        #: Over how many devices XLA may still split it. Inside a ``shard_map`` over all mesh axes, that is 1.
        self.devices = devices
        self._mesh = mesh
        self._results = set(variables(jaxpr.outvars))
        self._positions = {id(eqn): i for i, eqn in enumerate(jaxpr.eqns)}
        self._producers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
        self._readers = collections.defaultdict(list)
        for eqn in jaxpr.eqns:
            for var in dict.fromkeys(variables(eqn.invars)):
                self._readers[var].append(eqn)

    def is_on_mesh(self, atom: Atom) -> bool:
        """Whether code under the rule's mesh may read it. ``auto_axes`` changes the mesh within a jaxpr."""
        mesh = atom.aval.sharding.mesh
        return self._mesh is None or self._mesh.empty or mesh.empty or mesh == self._mesh

    def producer(self, var: Var) -> Equation | None:
        """``None`` for an argument or a constant of the jaxpr."""
        return self._producers.get(var)

    def readers(self, var: Var) -> list[Equation]:
        """In the program's order."""
        return self._readers.get(var, [])

    def is_result(self, var: Var) -> bool:
        return var in self._results

    def is_used(self, var: Var) -> bool:
        return self.is_result(var) or bool(self.readers(var))

    def position(self, eqn: JaxprEqn) -> int:
        return self._positions[id(eqn)]
