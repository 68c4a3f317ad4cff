"""The built-in rules for frameworks, and rule files."""

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.model.stacks import Sample, View
from tests.analysis.build import job, stuck, thread


def state_of(stack, source="", rules=()):
    snapshot = job([View((thread(f"train.py:main:20 {stack}"),)), stuck()], gpu=True, sources={20: source})
    return next(
        rank_class.state.value
        for rank_class in stacktree.analyze(snapshot, rules=rules).classes
        if 0 in rank_class.members.ranks
    )


@pytest.mark.parametrize(
    ("stack", "state"),
    [
        ("torch/cuda/__init__.py:synchronize:1", "device"),
        ("torch/distributed/pipelining/schedules.py:_wait_batch_p2p:1", "p2p"),
        ("torch/utils/cpp_extension.py:_jit_compile:1 torch/utils/file_baton.py:wait:1", "compile"),
        ("deepspeed/comm/comm.py:log_wrapper:1 deepspeed/comm/torch.py:all_gather_into_tensor:1", "collective"),
        ("deepspeed/runtime/zero/partition_parameters.py:all_gather_coalesced:1", "collective"),
        ("deepspeed/runtime/zero/stage3.py:partition_grads:1", "device"),
        ("megatron/core/pipeline_parallel/p2p_communication.py:send_forward:1 torch/cuda/__init__.py:synchronize:1", "p2p"),
        ("megatron/core/dist_checkpointing/strategies/async_utils.py:close:1 multiprocessing/process.py:join:1", "checkpoint"),
        ("accelerate/accelerator.py:gather_for_metrics:1 accelerate/utils/operations.py:wrapper:1", "collective"),
        ("transformers/trainer.py:_pad_across_processes:1", "device"),
        ("lightning/pytorch/callbacks/model_checkpoint.py:_save_checkpoint:1 lightning/pytorch/strategies/ddp.py:broadcast:1", "collective"),
        ("vllm/distributed/communication_op.py:tensor_model_parallel_all_gather:1", "collective"),
        ("vllm/distributed/parallel_state.py:init_model_parallel_group:1 vllm/pynccl.py:__init__:1", "rendezvous"),
        ("sglang/srt/managers/scheduler.py:recv_requests:1 sglang/srt/utils.py:broadcast_pyobj:1", "collective"),
        ("jax/experimental/multihost_utils.py:process_allgather:1 jax/_src/array.py:_value:1", "collective"),
        ("jax/_src/api.py:block_until_ready:1", "device"),
        ("jax/_src/pjit.py:cache_miss:1 jax/_src/interpreters/pxla.py:__call__:1", "device"),
        ("jax/_src/xla_bridge.py:backends:1 jax/_src/xla_bridge.py:make_cpu_client:1", "rendezvous"),
        ("torch/cuda/graphs.py:replay:1", "device"),
        ("torch/distributed/_symmetric_memory/__init__.py:rendezvous:1", "rendezvous"),
        ("torch/distributed/_symmetric_memory/__init__.py:_fused_all_gather_matmul_impl:1 torch/_ops.py:__call__:1", "collective"),
        ("contextlib.py:__exit__:1 torch/distributed/distributed_c10d.py:_coalescing_manager:1", "collective"),
        ("torch/distributed/distributed_c10d.py:shrink_group:1", "rendezvous"),
        ("torch/_dynamo/convert_frame.py:_compile:1 torch/_dynamo/output_graph.py:run_compiler_collective:1", "collective"),
        ("torch/_dynamo/convert_frame.py:_compile:1 torch/_functorch/partitioners.py:_sync_decision_cross_ranks:1", "collective"),
        ("deep_ep/buffer.py:low_latency_dispatch:1", "collective"),
        ("deep_ep/buffers/elastic.py:combine:1", "collective"),
        ("deep_ep/buffers/legacy.py:__init__:1", "rendezvous"),
        ("vllm/distributed/device_communicators/all2all.py:dispatch_router_logits:1", "collective"),
        ("vllm/distributed/device_communicators/shm_broadcast.py:wait_until_ready:1 zmq/sugar/socket.py:recv:1", "rendezvous"),
        ("vllm/distributed/device_communicators/custom_all_reduce.py:custom_all_gather:1", "collective"),
        ("vllm/distributed/utils.py:recv_obj:1", "store"),
        ("megatron/core/transformer/moe/fused_a2a.py:fused_dispatch:1 torch/autograd/function.py:apply:1", "collective"),
        ("megatron/core/transformer/moe/token_dispatcher.py:_maybe_dtoh_and_synchronize:1", "device"),
        ("megatron/core/datasets/gpt_dataset.py:_build_document_sample_shuffle_indices:1", "data-loading"),
        ("megatron/core/datasets/utils.py:compile_helpers:1 subprocess.py:run:1 subprocess.py:wait:1", "compile"),
        ("deepspeed/runtime/zero/partitioned_param_coordinator.py:fetch_sub_module:1", "collective"),
        ("deepspeed/runtime/zero/partition_parameters.py:wait:1", "collective"),
        ("transformer_engine/pytorch/module/base.py:initialize_ub:1", "rendezvous"),
        ("transformer_engine/pytorch/distributed.py:symmetric_all_reduce:1", "collective"),
        ("transformer_engine/pytorch/attention/context_parallel.py:flash_attn_p2p_communicate:1", "p2p"),
        ("torchtitan/distributed/utils.py:dist_mean:1 torchtitan/distributed/utils.py:_dist_reduce:1", "device"),
        ("ray/_private/worker.py:get:1 ray/_private/worker.py:get_objects:1", "ray-task"),
        ("ray/train/v2/api/train_fn_utils.py:report:1 ray/_private/worker.py:get_objects:1", "collective"),
        ("ray/data/iterator.py:_create_iterator:1 queue.py:get:1", "data-loading"),
        ("torch/utils/cpp_extension.py:<module>:1", "native-wait"),
        ("torch/utils/cpp_extension.py:<module>:1 torch/utils/cpp_extension.py:_find_cuda_home:1", "native-wait"),
        ("torch/utils/data/__init__.py:<module>:1 torch/utils/data/dataloader.py:<module>:1", "native-wait"),
        ("apex/fused.py:<module>:1 torch/utils/cpp_extension.py:load:1 torch/utils/file_baton.py:wait:1", "compile"),
    ],
)  # fmt: skip
def test_frames_of_frameworks(stack, state):
    assert state_of(stack) == state


@pytest.mark.parametrize(
    ("source", "state"),
    [
        ("total += loss.item()", "device"),
        ("print(logits.cpu())", "device"),
        ("torch.ops._c10d_functional.all_reduce_.default(buf0, 'sum', '0')", "collective"),
        ("handle.wait()", "async-wait"),
        ("MPI.Request.Waitall(requests)", "async-wait"),
        ("world.Allgatherv(a, b)", "collective"),
        ("parts = c.gather(x, root=0)", "collective"),
        ("picked = logits.gather(1, index)", "native-wait"),
        ("run('loss.item()')", "native-wait"),
    ],
)
def test_calls_with_no_frame_are_read_from_the_statement(source, state):
    assert state_of("", source) == state


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_rule_file_teaches_a_new_library(tmp_path, encoding):
    path = tmp_path / "ours.toml"
    path.write_text('[[rule]]\r\nstate = "collective"\r\nfile = "ring/"\r\nfunction = "exchange"\r\n', encoding)
    assert state_of("ring/core.py:exchange:1") == "native-wait"
    assert state_of("ring/core.py:exchange:1", rules=[path]) == "collective"


GOOD = '[[rule]]\nstate = "sleep"\nfunction = "nap"\n\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "[[rule]\n", "line 5"),
        (GOOD + '[[rule]]\nstate = "waiting"\nfunction = "f"', "line 5: the state 'waiting' is not one of"),
        (GOOD + '[[rule]]\nstate = "sleep"\nfunction = "("', "line 5: '(' is not a regular expression"),
        (GOOD + '[[rule]]\nstate = "sleep"\nfuncton = "f"', "line 5: Object contains unknown field `functon`"),
        (GOOD + '[[rule]]\nstate = "sleep"', "line 5: a rule needs"),
        (GOOD + '[[rule]]\nstate = 3\nfunction = "f"', "line 5: Expected `str`"),
        ('[kernel]\nnapping = "x"', "[kernel]: the state 'napping'"),
        ("rules = 1", "unknown field `rules`"),
    ],
)
def test_a_bad_rule_file_is_refused_with_its_place(tmp_path, text, words):
    path = tmp_path / "ours.toml"
    path.write_text(text)
    with pytest.raises(stacktree.StacktreeError) as error:
        state_of("", rules=[path])
    assert str(path) in str(error.value)
    assert words in str(error.value)


@pytest.mark.parametrize(("held", "status"), [((0, 0, 0), "hung"), ((1, 0, 0), "unknown"), ((1, 1, 1), "stalled")])
def test_a_call_with_no_frame_is_no_wait_while_it_holds_the_gil(held, status):
    def spinning(line, gil=False):
        return View((thread(f"train.py:main:{line}", "", state="R", holds_gil=bool(gil)),))

    snapshot = job([spinning(20), spinning(21), spinning(21)], sources={20: "comm.gather(x)", 21: "comm.bcast(y)"})
    (node,) = snapshot.nodes
    root = replace(node.processes[0], samples=tuple(Sample(spinning(20, gil)) for gil in held))
    node = replace(node, processes=(root, *node.processes[1:]))
    assert stacktree.analyze(replace(snapshot, nodes=(node,))).verdict.status == status


@pytest.mark.parametrize(("call", "advice"), [("init_process_group", "MASTER_ADDR"), ("new_group", "every group")])
def test_a_subgroup_that_does_not_form_is_not_put_down_to_the_address(call, advice):
    view = View((thread(f"train.py:main:20 torch/distributed/distributed_c10d.py:{call}:1"),))
    assert advice in stacktree.analyze(job([view] * 3)).verdict.next_steps[-1]
