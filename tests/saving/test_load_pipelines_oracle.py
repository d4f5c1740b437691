"""Models of TensorFlow's whose functions use `tf.data`, take variables, or hold TensorFlow 1's tables."""

from pathlib import Path

import pytest

import everflow as tf


def pipelines(tf, folder):
    """Functions from a scalar to a dataset of one tensor."""
    make, extra = tf.data.Dataset, tf.data.experimental

    def chosen(n):
        return make.range(n).repeat(2).skip(1).take(9).shard(2, 1).concatenate(make.from_tensors(n)).unique()

    def mapped(n):
        pairs = make.zip(make.range(n), make.from_tensor_slices({"a": tf.range(9.0), "b": tf.ones([9, 2])}))
        sums = pairs.map(lambda i, x: x["b"] * x["a"] + tf.cast(i + n, tf.float32), tf.data.AUTOTUNE)
        return sums.filter(lambda x: x[0] != 9).take_while(lambda x: x[0] < 14).cache().prefetch(2)

    def nested(n):
        runs = make.range(n).flat_map(lambda i: make.range(i)).interleave(make.range, 2, 2)
        return runs.interleave(lambda i: make.range(i, n), 3, num_parallel_calls=2)

    def batched(n):
        padded = make.range(n).map(tf.range).padded_batch(4, [8], n)
        return padded.unbatch().batch(3, num_parallel_calls=2).rebatch(2).unbatch().batch(2, True)

    def windows(n):
        sliding = make.range(n).window(3, 2).flat_map(lambda window: window.batch(3)).unbatch()
        return sliding.group_by_window(lambda x: x % 2, lambda key, window: window.batch(2), n - 5)

    def seeded(n):
        options = tf.data.Options()
        options.deterministic = True
        shuffled = make.range(n).shuffle(4, seed=3).repeat(2).with_options(options)
        return shuffled.concatenate(make.range(n).shuffle(9, 0, False)).concatenate(make.random(5).take(2))

    def scanned(n):
        counted = extra.from_list([n, n + 1]).enumerate(2).apply(extra.assert_cardinality(2))
        sums = counted.scan(n, lambda total, pair: (total + pair[1], total * pair[0]))
        return make.choose_from_datasets([sums, make.range(n)], make.range(2).repeat(2))

    def reduced(n):
        reducer = extra.Reducer(lambda key: key + n, lambda total, x: total * 2 + x, lambda total: total - n)
        return make.range(n).apply(extra.group_by_reducer(lambda x: x % (n - 4), reducer))

    def ragged(n):
        rows = make.from_tensor_slices(tf.ragged.range(tf.range(n))).map(lambda row: row * 2)
        return rows.ragged_batch(3).batch(2).unbatch().map(lambda batch: batch.to_tensor(-1))

    def sparse(n):
        rows = make.from_tensor_slices(tf.sparse.from_dense(tf.eye(n, dtype=tf.int64)))
        return rows.map(lambda row: row * n).batch(3).map(tf.sparse.to_dense)

    def files(n):
        lines = tf.data.TextLineDataset(f"{folder}/lines").map(tf.strings.length)
        fixed = tf.data.FixedLengthRecordDataset(f"{folder}/lines", 2, 1, 1).map(tf.strings.length)
        cells = extra.CsvDataset(f"{folder}/lines", [0, 0]).map(lambda a, b: a * b)
        records = make.list_files(f"{folder}/rec*", False).flat_map(tf.data.TFRecordDataset)
        joined = lines.concatenate(fixed).concatenate(cells).concatenate(records.map(tf.strings.length))
        return joined.map(lambda x: tf.cast(x, tf.int64) + n)

    return [chosen, mapped, nested, batched, windows, seeded, scanned, reduced, ragged, sparse, files]


def write(tf, folder):
    Path(folder, "lines").write_text("1,2\n30,4\n5,6\n7,8\n9,10\n")
    with tf.io.TFRecordWriter(f"{folder}/records") as writer:
        writer.write(b"abc")
    scalar = tf.TensorSpec([], tf.int64)
    model = tf.Module()
    model.total = tf.Variable(0, dtype=tf.int64)
    for make in pipelines(tf, folder):
        setattr(model, make.__name__, tf.function(make, input_signature=[scalar]))

    @tf.function(input_signature=[tf.data.DatasetSpec(scalar), tf.data.IteratorSpec(scalar)])
    def consume(dataset, given):
        for x in dataset.window(2).flat_map(lambda window: window.batch(2)):
            model.total.assign_add(x[0])
        own = iter(dataset)
        first = next(own) + next(given)
        for x in own:
            first += x * x
        folded = dataset.reduce(first, lambda a, b: a * 2 + b)
        return folded, dataset.cardinality(), dataset.skip(4).get_single_element(), model.total + 0

    @tf.function
    def move(source, target, step=tf.constant(2.0)):  # noqa: B008
        target.assign_add(source * step)
        return source * target

    a, b = tf.Variable(1.0), tf.Variable(1.0)
    move(a, b), move(a, a)
    model.consume, model.move = consume, move
    model.cached = tf.function(lambda: tf.data.Dataset.range(3).cache(f"{folder}/cache"), input_signature=[])
    model.pairs = tf.data.Dataset.range(3).map(lambda key: (key, key * 10))
    model.table = tf.data.experimental.table_from_dataset(model.pairs, key_dtype=tf.int64)
    model.find = tf.function(model.table.lookup, input_signature=[scalar])
    tf.saved_model.save(model, f"{folder}/model")


def listed(tf, model, name):
    return [element.numpy().tolist() for element in getattr(model, name)(tf.constant(7, tf.int64))]


def consumed(tf, model):
    numbers = tf.data.Dataset.range(2, 7)
    given = iter(numbers)
    return [int(x) for _ in range(2) for x in (*model.consume(numbers, given), next(given))]


def moved(tf, model):
    a, b = tf.Variable(3.0), tf.Variable(5.0)
    with tf.GradientTape() as tape:
        first = model.move(a, b)
    results = [first, *tape.gradient(first, [a, b]), model.move(target=a, source=b, step=tf.constant(0.5))]
    # Never one variable for both: TensorFlow's accesses to it would race.
    return [float(x) for x in (*results, model.move(b, a), a, b)]


NAMES = [make.__name__ for make in pipelines(tf, "")]


def answers(tf, folder):
    model = tf.saved_model.load(f"{folder}/model")
    uses = {use.__name__: use(tf, model) for use in (consumed, moved)}
    return uses | {name: listed(tf, model, name) for name in NAMES}


@pytest.fixture(scope="module")
def wanted(oracle, folder):
    return oracle.run(answers, folder)


@pytest.fixture(scope="module")
def model(folder):
    return tf.saved_model.load(f"{folder}/model")


@pytest.fixture(scope="module")
def folder(oracle, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("pipelines"))
    oracle.run(write, path)
    return path


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_pipeline_gives_the_same_elements(wanted, model, name):
    assert wanted[name]
    assert listed(tf, model, name) == wanted[name]


@pytest.mark.parametrize("use", [consumed, moved])
def test_datasets_iterators_and_variables_are_taken_as_arguments(wanted, model, use):
    assert use(tf, model) == wanted[use.__name__]


def test_a_table_is_filled_from_its_dataset(model):
    assert [int(model.find(key)) for key in (2, 3)] == [20, -1]


def test_a_cache_file_is_written_only_if_allowed(folder):
    with pytest.raises(tf.errors.PermissionDeniedError, match="allow_file_writes"):
        tf.saved_model.load(f"{folder}/model").cached()
    assert not list(Path(folder).glob("cache*"))
    trusted = tf.saved_model.load(f"{folder}/model", None, tf.saved_model.LoadOptions(allow_file_writes=True))
    assert list(map(int, trusted.cached())) == [0, 1, 2]
    assert list(Path(folder).glob("cache*"))


def write_graph(tf, folder):
    v1 = tf.compat.v1
    Path(folder, "words").write_text("a\nb\nc\n")
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None])
        lines = tf.lookup.TextFileInitializer(f"{folder}/words", tf.string, -2, tf.int64, -1)
        ids = tf.lookup.StaticHashTable(lines, 3).lookup(words)
        counter = v1.data.make_one_shot_iterator(tf.data.Dataset.range(9)).get_next()
        started = v1.data.make_initializable_iterator(tf.data.Dataset.range(5, 9))
        scores = tf.gather(v1.Variable([1.0, 2.0, 4.0, 8.0]), ids)
        session.run(v1.global_variables_initializer())
        for name, outputs in {"scores": scores, "counts": counter * started.get_next()}.items():
            builder = v1.saved_model.Builder(f"{folder}/{name}")
            signature = v1.saved_model.predict_signature_def({"words": words}, {"y": outputs})
            builder.add_meta_graph_and_variables(
                session,
                ["serve"],
                {"serving_default": signature},
                v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
                main_op=tf.group(v1.tables_initializer(), started.initializer),
            )
            builder.save()
            v1.get_collection_ref("saved_model_main_op").clear()


def served(tf, path):
    model = tf.saved_model.load(path)
    serve = model.signatures["serving_default"]
    return [serve(words=tf.constant(["c", "x", "a"]))["y"].numpy().tolist() for _ in range(3)]


def test_a_graph_with_a_table_is_saved_again_and_its_iterators_keep_their_places(oracle, tmp_path):
    oracle.run(write_graph, str(tmp_path))
    again = str(tmp_path / "again")
    tf.saved_model.save(tf.saved_model.load(tmp_path / "scores"), again)
    assert served(tf, again) == oracle.run(served, again) == [[4, 8, 1]] * 3
    assert served(tf, tmp_path / "counts") == [0, 6, 14]
