import json
import os

import pytest

import everflow as tf

CONFIG = {"cluster": {"chief": ["a:1"], "worker": ["b:1", "c:1"]}, "task": {"type": "worker", "index": 1}}


def resolved(tf):
    resolvers, spec = tf.distribute.cluster_resolver, tf.train.ClusterSpec
    gaps = spec({"worker": {2: "x:1"}, "ps": ["y:1"]})
    simple = resolvers.SimpleClusterResolver(spec({"worker": ["d:1"]}), "m:1", "worker", 0, rpc_layer="grpc")
    os.environ["TF_CONFIG"] = json.dumps(CONFIG)
    try:
        config = resolvers.TFConfigClusterResolver()
        union = resolvers.UnionResolver(config, simple)
        return [
            (repr(gaps), gaps.job_tasks("worker"), spec(gaps.as_cluster_def()) == gaps),
            (simple.master(), simple.master("worker", 0), simple.num_accelerators()),
            (config.task_type, config.task_id, config.master(), config.master("chief", 0, "grpc")),
            (union.cluster_spec().job_tasks("worker"), union.task_id, union.master("worker", 2)),
            resolvers.UnionResolver(simple, resolvers.SimpleClusterResolver(gaps)).cluster_spec().as_dict(),
        ]
    finally:
        del os.environ["TF_CONFIG"]


def partitioned(tf):
    kinds = tf.distribute.experimental.partitioners
    partitioners = [
        kinds.FixedShardsPartitioner(4),
        kinds.MinSizePartitioner(20, 5),
        kinds.MaxSizePartitioner(30),
        kinds.MaxSizePartitioner(4, 2),
    ]
    cases = [([6, 2], tf.float32, 0), ([3, 7], tf.string, 1), ([2], tf.int8, 0)]
    return [[each(tf.TensorShape(s), dtype, axis) for s, dtype, axis in cases] for each in partitioners]


EXPECTED = {
    resolved: [
        ("ClusterSpec({'ps': ['y:1'], 'worker': {2: 'x:1'}})", [None, None, "x:1"], True),
        ("grpc://m:1", "grpc://d:1", {}),
        ("worker", 1, "c:1", "grpc://a:1"),
        (["b:1", "c:1", "d:1"], 1, "d:1"),
        {"worker": {0: "d:1", 2: "x:1"}, "ps": ["y:1"]},
    ],
    partitioned: [
        [[4, 1], [1, 4], [2]],
        [[3, 1], [1, 5], [1]],
        [[2, 1], [1, 7], [1]],
        [[2, 1], [1, 2], [1]],
    ],
}


@pytest.mark.parametrize("program", EXPECTED)
def test_the_answers(program):
    assert program(tf) == EXPECTED[program]


@pytest.mark.parametrize("program", EXPECTED)
def test_tensorflow_gives_the_same(program, oracle):
    assert oracle.run(program) == EXPECTED[program]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "must be like"),
        ({**CONFIG, "task": {"type": "worker", "index": 2}}, "no chief or worker"),
        ({**CONFIG, "cluster": {"worker": ["127.0.0.1:1", "127.0.0.1"]}}, "host:port"),
        ({**CONFIG, "cluster": {"worker": ["127.0.0.1:1", "tls://127.0.0.1:2"]}}, "cannot use tls"),
    ],
)
def test_a_bad_configuration_is_explained(config, message, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config if isinstance(config, str) else json.dumps(config))
    with pytest.raises(ValueError, match=message):
        tf.distribute.MultiWorkerMirroredStrategy()


def test_a_program_that_looks_for_a_tpu_finds_none():
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver
    for look in (resolver, resolver.connect):
        with pytest.raises(ValueError, match="no TPUs"):
            look()


def test_without_a_cluster_there_is_one_worker_and_no_coordination(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    assert tf.distribute.MultiWorkerMirroredStrategy().extended.should_checkpoint
    store = tf.coordination
    for call in (store.initialize, store.live_tasks, lambda: store.get("a"), lambda: store.barrier("a")):
        with pytest.raises(tf.errors.FailedPreconditionError, match="cluster"):
            call()
