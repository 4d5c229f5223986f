"""What needs an interpreter of its own: importing, caches, several processes and mock GPUs."""

import importlib.util
import socket

import jaxlib.version
import pytest
from support import output_of, start_python

import jax_gatherops as go


def test_importing_starts_no_backend():
    code = """
    import jax, jax_gatherops
    jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend runs
    print(len(jax.devices("cpu")))
    """
    assert output_of(start_python(code)).strip() == "3"


def test_a_runtime_that_is_too_old_is_refused_and_keeps_working(tmp_path):
    header = tmp_path / "xla/ffi/api/c_api.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define XLA_FFI_API_MAJOR 0\n#define XLA_FFI_API_MINOR 1\n")
    code = """
    import sys, jax
    jax.ffi.include_dir = lambda: sys.argv[1]
    try:
        import jax_gatherops
    except ImportError as error:
        print(error)
    print(jax.numpy.linalg.inv(2 * jax.numpy.eye(1)))
    """
    message, result = output_of(start_python(code, tmp_path, JAX_PLATFORMS="cpu")).splitlines()
    assert "built against jaxlib 0." in message
    assert f"jaxlib {jaxlib.version.__version__} (FFI 0.1) is installed" in message
    assert result == "[[0.5]]"


def test_the_persistent_compilation_cache(tmp_path):
    code = """
    import jax, jax_gatherops as go
    from every_call import CALLS
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    args = [call.make() for call in CALLS.values()]
    results = jax.jit(lambda args: [call.on(go)(*a) for call, a in zip(CALLS.values(), args)])(args)
    print(events.count("/jax/compilation_cache/cache_hits"))
    for call, got, a in zip(CALLS.values(), results, args):
        call.agree(got, call.numpy(*a))
    """
    env = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert [int(output_of(start_python(code, **env))) for _ in range(2)] == [0, 1]


def test_two_processes():
    code = """
    import sys, jax, numpy as np
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1],
                               cluster_detection_method="deactivate")
    import jax_gatherops as go
    from test_sharding import *
    mesh = mesh_of(AxisType.Auto)
    for call in CALLS.values():
        args, f = call.make(), with_gradient(call, go)
        spread = [
            jax.make_array_from_callback(a.shape, NamedSharding(mesh, spec), a.__getitem__)
            for a, spec in zip(args, batch_specs(call))
        ]
        compiled = jax.jit(f).lower(*spread).compile()
        assert not COLLECTIVE.search(compiled.as_text())
        for got, want in zip(compiled(*spread), jax.jit(f)(*args), strict=True):
            assert not got.is_fully_addressable
            for shard in got.addressable_shards:
                same_bits(shard.data, np.asarray(want)[shard.index])
    print("agreed")
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"JAX_PLATFORMS": "cpu", "no_proxy": "127.0.0.1"}
    processes = [start_python(code, address, rank, **env) for rank in range(2)]
    assert all(output_of(process).strip().endswith("agreed") for process in processes)


H100 = """
    platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info { major: 9 }
    gpu_device_info {
        cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
        threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
        block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        registers_per_block_limit: 65536 registers_per_core_limit: 65536 l2_cache_size: 52428800
        shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
        device_memory_size: 80000000000 memory_bandwidth: 3000000000000
    }
"""


def test_four_mock_gpus_need_no_collective_and_no_transpose():
    """XLA's GPU compiler runs on a description of the devices, so this needs JAX's plugin but no GPU."""
    if "cuda" not in go.backends() or not importlib.util.find_spec("jax_cuda13_plugin"):
        pytest.skip("needs a build with CUDA, and jax[cuda13]")
    code = """
    import sys, jax
    from jax.experimental import topologies
    import jax_gatherops as go
    from test_sharding import *
    jax.devices()  # loads the plugin
    gpus = topologies.get_topology_desc(platform="cuda", target_config=sys.argv[1], topology="1x1x4").devices
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.sharding.Mesh(np.reshape(gpus, (2, 2)), ("b", "c"), axis_types=(axis_type,) * 2)
        for name, call in CALLS.items():
            args = [
                jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=NamedSharding(mesh, spec))
                for a, spec in zip(call.make(b=8, c=6), batch_specs(call))
            ]
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                lowered = jax.jit(with_gradient(call, go)).trace(*args).lower(lowering_platforms=("cuda",))
            text = lowered.compile().as_text()
            assert "num_partitions=4" in text and 'target="gatherops_' in text, name
            assert not COLLECTIVE.search(text), name
            if name in ("reorder", "edit_logits"):
                calls = [line for line in text.splitlines() if f'target="gatherops_{name}' in line]
                assert calls and all("output_to_operand_aliasing" in line for line in calls), name
            if name in ("gather_idx", "gather_idx_many", "repeat", "ragged", "gather_tree"):
                assert not re.search(r"f32\\S* (transpose|copy)\\(", text), text
    print("compiled")
    """
    env = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    assert output_of(start_python(code, H100, **env)).strip().endswith("compiled")


def test_the_self_check():
    out = output_of(start_python("import runpy; runpy.run_module('jax_gatherops', run_name='__main__')"))
    assert ("built with CUDA" in out) == ("cuda" in go.backends())
    assert "backend" in out
    assert "MISMATCH" not in out
