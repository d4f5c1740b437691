"""`distribute`, `register_dataset` and `from_dataset_id`, with servers in this process."""

import collections
import gc
import itertools
import threading

import pytest

import everflow as tf
from everflow._src.distribute.service import dispatcher as dispatching
from everflow._src.distribute.tasks import calls, nodes
from support.dataset_catalogue import failing
from support.pipelines import drain
from support.processes import free_port, output_of
from support.services import wait_until
from support.stored_datasets import contents, kinds, numbers

D = tf.data.Dataset
service = tf.data.experimental.service
OFF, DYNAMIC = service.ShardingPolicy.OFF, service.ShardingPolicy.DYNAMIC


def test_each_worker_gives_all_or_they_share(target):
    squares = D.range(300).map(lambda x: x * x)
    wanted = numbers(squares)
    for mode, copies in [("parallel_epochs", 2), ("distributed_epoch", 1)]:
        dataset = squares.apply(service.distribute(mode, target))
        assert sorted(numbers(dataset)) == sorted(numbers(dataset)) == sorted(wanted * copies)


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "SNAPPY"])
def test_every_kind_of_element_arrives(target, compression):
    for name, dataset in kinds(tf).items():
        served = dataset.apply(service.distribute(DYNAMIC, target, compression=compression))
        assert served.element_spec == dataset.element_spec
        assert sorted(map(repr, contents(tf, served))) == sorted(map(repr, contents(tf, dataset))), name


@pytest.mark.slow
def test_shared_files_shuffles_and_endless_repeats(target, tmp_path):
    for number in range(7):
        (tmp_path / f"{number}.txt").write_text("".join(f"{number * 5 + i}\n" for i in range(5)))
    records = D.list_files(str(tmp_path / "*.txt")).interleave(tf.data.TextLineDataset)
    values = records.map(lambda line: tf.strings.to_number(line, tf.int64)).shuffle(4)
    shared = service.distribute(DYNAMIC, target, max_outstanding_requests=2)
    assert sorted(numbers(values.repeat(2).apply(shared))) == sorted([*range(35)] * 2)
    endless = numbers(values.repeat().apply(shared).take(400))
    assert len(endless) == 400 and set(endless) == set(range(35))
    assert numbers(D.range(0).repeat().apply(shared)) == []


def test_an_error_stands_for_its_element(running):
    with running(1) as target:
        served = failing(tf).apply(service.distribute(OFF, target))
        assert drain(tf, iter(served)) == drain(tf, iter(failing(tf)))


@pytest.mark.slow
def test_trainers_with_one_job_name_share_each_pass(target):
    one, other = (D.range(200).apply(service.distribute(DYNAMIC, target, "shared")) for _ in range(2))
    for _ in range(2):
        found = collections.Counter()
        for pair in itertools.zip_longest(one, other):
            found.update((trainer, int(x)) for trainer, x in enumerate(pair) if x is not None)
        assert sorted(x for _, x in found.elements()) == list(range(200))
        assert {trainer for trainer, _ in found} == {0, 1}


def test_a_registered_dataset_is_read_by_its_id(target):
    dataset_id = service.register_dataset(target, D.range(5), dataset_id="five")
    assert dataset_id.numpy() == b"five"
    assert sorted(numbers(service.from_dataset_id(DYNAMIC, target, "five"))) == [0, 1, 2, 3, 4]
    with pytest.raises(tf.errors.InvalidArgumentError, match="another spec"):
        service.register_dataset(target, D.from_tensors(1.0), dataset_id="five")
    with pytest.raises(ValueError, match="'six' is registered"):
        service.from_dataset_id(OFF, target, "six")
    with pytest.raises(tf.errors.NotFoundError, match="'six'"):
        list(service.from_dataset_id(OFF, target, "six", tf.TensorSpec([], tf.int64)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="do not fit"):
        list(service.from_dataset_id(OFF, target, "five", tf.TensorSpec([], tf.string)))


@pytest.mark.slow
def test_a_traced_function_reads_from_the_service(target):
    @tf.function
    def total(count):
        dataset = D.range(count).map(lambda x: x + count).apply(service.distribute(DYNAMIC, target))
        return dataset.reduce(tf.constant(0, tf.int64), tf.add)

    assert [int(total(tf.constant(count, tf.int64))) for count in (4, 5)] == [22, 35]


def test_a_dropped_iterator_ends_its_job(running):
    with running(1) as target:
        iterator = iter(D.counter().apply(service.distribute(OFF, target)))
        assert int(next(iterator)) == 0
        assert len(calls.ask_scheduler(target, dispatching.living_jobs)) == 1
        del iterator
        wait_until(lambda: not calls.ask_scheduler(target, dispatching.living_jobs))


@pytest.mark.slow
def test_a_reader_waits_for_a_worker_and_outlives_one(running, caplog):
    with running(0) as target:
        workers = [service.WorkerServer(service.WorkerConfig(target), start=False) for _ in range(2)]
        threading.Timer(0.2, workers[0].start).start()
        iterator = iter(D.range(500).apply(service.distribute(OFF, target, max_outstanding_requests=1)))
        assert int(next(iterator)) == 0
        workers[0].stop()
        workers[1].start()
        assert set(map(int, iterator)) == set(range(500))
        assert "has gone" in caplog.text


@pytest.mark.slow
def test_a_lost_dispatcher_is_an_error_and_not_the_end(running, monkeypatch):
    monkeypatch.setattr(nodes, "CONNECT_SECONDS", 2.0)
    with running(1) as target:
        iterator = iter(D.counter().apply(service.distribute(OFF, target)).ignore_errors())
        next(iterator)
    with pytest.raises(tf.errors.UnavailableError, match=r"dispatcher at .* cannot be reached"):
        list(iterator)


def test_the_life_of_a_server():
    port = free_port()
    dispatcher = service.DispatchServer(service.DispatcherConfig(port=port), start=False)
    dispatcher.start()
    assert dispatcher.target == f"grpc://localhost:{port}"
    with pytest.raises(tf.errors.UnavailableError, match="in use"):
        service.DispatchServer(service.DispatcherConfig(port=port))
    worker = service.WorkerServer(service.WorkerConfig(f"localhost:{port}"))
    del dispatcher
    gc.collect()
    worker.join()
    worker.stop()
    with pytest.raises(tf.errors.FailedPreconditionError, match="after it has stopped"):
        worker.start()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"processing_mode": "some"}, ValueError, "processing_mode"),
        ({"service": ""}, ValueError, "must not be empty"),
        ({"service": "localhost"}, ValueError, "host:port"),
        ({"job_name": ""}, ValueError, "job_name"),
        ({"compression": "GZIP"}, ValueError, "compression"),
        ({"processing_mode": service.ShardingPolicy.FILE}, tf.errors.UnimplementedError, "FILE"),
        ({"consumer_index": 0, "num_consumers": 2}, tf.errors.UnimplementedError, "consumer_index"),
        ({"target_workers": "local"}, tf.errors.UnimplementedError, "LOCAL"),
    ],
)
def test_bad_arguments(target, arguments, error, words):
    with pytest.raises(error, match=words):
        service.distribute(**{"processing_mode": OFF, "service": target, **arguments})


def test_what_cannot_be_sent_is_named(target):
    condition = threading.Condition()
    dataset = D.from_generator(lambda: [len(repr(condition))], tf.int64)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"cannot be sent.*RLock"):
        service.register_dataset(target, dataset)


@pytest.mark.slow
def test_without_dask_each_name_says_what_to_install():
    code = """
        import sys
        sys.modules.update(dask=None, distributed=None, cloudpickle=None)
        import everflow as tf
        from everflow._src.cli.main import main
        service, dataset, address = tf.data.experimental.service, tf.data.Dataset.range(1), "localhost:1"
        for call in (
            lambda: service.DispatchServer(start=False),
            lambda: service.WorkerServer(service.WorkerConfig(address)),
            lambda: service.distribute("parallel_epochs", address),
            lambda: service.register_dataset(address, dataset),
            lambda: service.from_dataset_id("parallel_epochs", address, "a", dataset.element_spec),
            lambda: tf.data.experimental.distributed_save(dataset, "unused", address),
        ):
            try:
                call()
            except ImportError as error:
                print(error)
        sys.stderr = sys.stdout
        assert main(["serve", "dispatcher"]) == 1
    """
    assert output_of(code).count("pip install 'everflow[cluster]'") == 7
