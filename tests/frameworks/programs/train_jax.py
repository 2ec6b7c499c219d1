"""An ordinary JAX script, which knows nothing of muster. Each rank has different data.

It takes the arguments of jax.distributed.initialize() as JSON. If FAIL_ONCE is set, rank 1 raises
an exception in the first attempt.
"""

import json
import os
import sys

import jax
import numpy as np
from jax._src import distributed
from jax.experimental import multihost_utils

jax.distributed.initialize(**json.loads(os.path.expandvars((sys.argv[1:] or ["{}"])[0])))
rank = jax.process_index()
weight = 0.0
for step in range(4):
    gradient = jax.grad(lambda w: (w - rank) ** 2)(weight)
    weight -= 0.25 * float(np.mean(multihost_utils.process_allgather(gradient)))
    is_first_attempt = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    if (step, rank) == (1, 1) and is_first_attempt and "FAIL_ONCE" in os.environ:
        raise ValueError("a bad batch")
facts = {
    "rank": rank,
    "size": jax.process_count(),
    "weight": weight,
    "devices": jax.config.values["jax_cuda_visible_devices"],
    "coordinator": distributed.global_state.coordinator_address,
}
sys.stdout.write(f"trained {json.dumps(facts)}\n")
