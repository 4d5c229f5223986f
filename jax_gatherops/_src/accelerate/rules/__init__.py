"""One rule for each kind of op. Their borders were measured on an H100 and on x86-64.

``python -m bench sweep_accelerate`` checks those.
"""

from jax_gatherops._src.accelerate.rules.gathered_sum import GatheredSum
from jax_gatherops._src.accelerate.rules.lookups import Membership, Search
from jax_gatherops._src.accelerate.rules.ragged_dot import RaggedDot
from jax_gatherops._src.accelerate.rules.rule import Rule
from jax_gatherops._src.accelerate.rules.scan import Scan
from jax_gatherops._src.accelerate.rules.scatter import Scatter
from jax_gatherops._src.accelerate.rules.selection import Selection
from jax_gatherops._src.accelerate.rules.sort import Sort
from jax_gatherops._src.accelerate.rules.top_k import ApproximateTopK, TopK

#: Each sees the equations that those before it have left.
RULES: list[type[Rule]] = [
    Selection,
    Sort,
    TopK,
    ApproximateTopK,
    Search,
    Membership,
    GatheredSum,
    Scatter,
    Scan,
    RaggedDot,
]
