import importlib
import time

import numpy as np
import pytest

import everflow as tf
from support.cases import floats
from support.modes import every_mode
from support.processes import output_of


def events(tf, folder):
    (path,) = folder.iterdir()
    return list(tf.compat.v1.train.summary_iterator(str(path)))


def stored_array(tf, proto):
    return np.asarray(tf.io.parse_tensor(proto.SerializeToString(), tf.as_dtype(proto.dtype)).numpy())


def summaries(tf, folder):
    """The tag, step, metadata and value of each summary, with images decoded."""
    found = []
    for event in events(tf, folder)[1:]:
        (value,) = event.summary.value
        data = stored_array(tf, value.tensor)
        if value.metadata.plugin_data.plugin_name == "images":
            data = [*map(int, data[:2]), *(tf.io.decode_png(png).numpy().tolist() for png in data[2:])]
        found.append((value.tag, event.step, value.metadata.SerializeToString(), data))
    return found


def steps(folder):
    return [event.step for event in events(tf, folder)[1:]]


def write_every_kind(tf, folder, traced=False):
    def write(x, step):
        with tf.name_scope("outer"):
            tf.summary.scalar("loss (mean)", tf.reduce_mean(x), step, description="falls")
        tf.summary.histogram("spread", x, step)
        tf.summary.histogram("alike", [2, 2, 2], step, buckets=4)
        tf.summary.histogram("none", x[:0], step, buckets=2)
        tf.summary.histogram("no buckets", x, step, buckets=0)
        tf.summary.image("pictures", x, step, max_outputs=2)
        tf.summary.text("words", [["a", "**b**"]], step)
        tf.summary.audio("sound", x[:, :, :, 0], 8000, step)
        tf.summary.audio("silence", x[:0, :, :, 0], 8000, step)
        tf.summary.write("raw", tf.shape(x), step)

    writer = tf.summary.create_file_writer(str(folder))
    with writer.as_default():
        function = tf.function(write) if traced else write
        for step in (3, 4):
            function(tf.constant(floats(4, 5, 2, 3, seed=step)), tf.constant(step, tf.int64))
    writer.close()
    return summaries(tf, folder)


def assert_same(got, want):
    assert [entry[:3] for entry in got] == [entry[:3] for entry in want]
    for (*_, a), (*_, b) in zip(got, want, strict=True):
        if isinstance(b, list):
            assert a == b
        else:
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            assert np.allclose(a, b, atol=1e-6) if b.dtype.kind == "f" else np.array_equal(a, b)


def test_traced_equals_eager(tmp_path):
    eager = write_every_kind(tf, tmp_path / "eager")
    assert_same(write_every_kind(tf, tmp_path / "traced", traced=True), eager)
    values = {tag: value for tag, *_, value in eager}
    assert values["spread"][:, 2].sum() == 120
    assert values["alike"].tolist() == [[2, 2, 0]] * 3 + [[2, 2, 3]]
    assert values["pictures"][:2] == [2, 5]
    assert events(tf, tmp_path / "eager")[0].file_version == "brain.Event:2"


def test_agrees_with_tensorflow(tmp_path, oracle):
    want = oracle.run(write_every_kind, tmp_path / "theirs")
    assert_same(write_every_kind(tf, tmp_path / "ours"), want)
    assert_same(summaries(tf, tmp_path / "theirs"), want)


def read_as_tensorboard(tf, folder):
    def module(name):
        return importlib.import_module(f"tensorboard.{name}")

    multiplexer = module("backend.event_processing.plugin_event_multiplexer").EventMultiplexer()
    multiplexer.AddRunsFromDirectory(folder)
    multiplexer.Reload()
    provider = module("backend.event_processing.data_provider").MultiplexerDataProvider(multiplexer, folder)
    context = module("context").RequestContext()

    def read(method, plugin, tag):
        return method(context, experiment_id="", plugin_name=plugin, downsample=10)["run"][tag]

    def blobs(plugin, tag):
        references = read(provider.read_blob_sequences, plugin, tag)[0].values
        return [provider.read_blob(context, blob_key=reference.blob_key) for reference in references]

    return {
        "scalars": [(x.step, x.value) for x in read(provider.read_scalars, "scalars", "outer/loss (mean)")],
        "histogram": read(provider.read_tensors, "histograms", "spread")[0].numpy,
        "text": read(provider.read_tensors, "text", "words")[0].numpy.tolist(),
        "images": blobs("images", "pictures"),
        "audio": blobs("audio", "sound"),
    }


def test_tensorboard_reads_every_kind(tmp_path, oracle):
    write_every_kind(tf, tmp_path / "run", traced=True)
    shown = oracle.run(read_as_tensorboard, str(tmp_path))
    first, second = (floats(4, 5, 2, 3, seed=step) for step in (3, 4))
    np.testing.assert_allclose(shown["scalars"], [(3, first.mean()), (4, second.mean())], atol=1e-6)
    np.testing.assert_array_equal(shown["histogram"][:, 2], np.histogram(first.astype(float), 30)[0])
    assert shown["text"] == [[b"a", b"**b**"]]
    assert shown["images"][:2] == [b"2", b"5"]
    pictures = [tf.io.decode_png(png).numpy() for png in shown["images"][2:]]
    np.testing.assert_allclose(pictures, first[:2].clip(0, 1) * 255, atol=1)
    clips = [tf.audio.decode_wav(wav).audio.numpy() for wav in shown["audio"]]
    np.testing.assert_allclose(clips, first[:3, :, :, 0].clip(-1, 1), atol=1e-4)


def test_conditions_and_default_steps(tmp_path):
    assert not tf.summary.scalar("nowhere", 1)
    step = tf.Variable(0, dtype=tf.int64)

    @tf.function
    def train():
        with tf.summary.record_if(lambda: step % 3 == 0):
            written = tf.summary.scalar("x", 1.0)
        step.assign_add(1)
        return written

    with tf.summary.create_file_writer(tmp_path).as_default(step=step):
        assert tf.summary.experimental.get_step() is step
        assert [bool(train()) for _ in range(5)] == [True, False, False, True, False]
        with tf.summary.record_if(False):
            assert not tf.summary.should_record_summaries()
            assert not tf.summary.write("never", lambda: 1 / 0)
        with (
            tf.summary.create_noop_writer().as_default(),
            tf.summary.experimental.summary_scope("a b") as names,
        ):
            assert names == ("a b", "ab/")
            tf.summary.scalar("x", 1)
    assert tf.summary.experimental.get_step() is None
    assert steps(tmp_path) == [0, 3, 5]


def test_the_queue_is_written_when_long_or_old(tmp_path):
    writer = tf.summary.create_file_writer(tmp_path / "long", max_queue=2)
    with writer.as_default():
        follower = tf.compat.v1.train.summary_iterator(next((tmp_path / "long").iterdir()))
        counts = []
        for step in range(4):
            tf.summary.scalar("x", 0, step)
            counts.append(len(list(follower)))
        assert counts == [1, 0, 3, 0]
        tf.summary.flush()
        assert [event.step for event in follower] == [3]
    with tf.summary.create_file_writer(tmp_path / "old", flush_millis=1).as_default():
        time.sleep(0.002)
        tf.summary.scalar("x", 0, 7)
        assert steps(tmp_path / "old") == [7]


def test_a_step_with_a_summary_is_compiled_and_the_queue_is_written_at_exit(tmp_path):
    program = """
        import os
        import everflow as tf
        from everflow._src.core.op import registry

        def on_host(*values, **attrs):
            raise AssertionError("the product did not run in compiled code")

        @tf.function(jit_compile=True)
        def step(x, number):
            y = tf.matmul(x, x)
            with tf.summary.record_if(number > 0):
                tf.summary.scalar("x", tf.reduce_sum(y), number)
            return tf.matmul(y, x)

        tf.summary.create_file_writer(os.environ["FOLDER"]).set_as_default()
        arguments = tf.ones([200, 200]), tf.constant(5, tf.int64)
        step.get_concrete_function(*arguments)
        registry["MatMul"].host_kernel = on_host
        print(float(step(*arguments)[0, 0]))
    """
    assert output_of(program, FOLDER=tmp_path) == "40000.0"
    assert [(step, value) for _, step, _, value in summaries(tf, tmp_path)] == [(5, 8e6)]


def test_bad_input(tmp_path):
    writer = tf.summary.create_file_writer(tmp_path)
    with writer.as_default():
        for call, error, words in (
            (lambda: tf.summary.scalar("x", 1), ValueError, "No step set"),
            (lambda: tf.summary.scalar("x", [1, 2], 0), ValueError, "rank 0"),
            (lambda: tf.summary.scalar("x", 1, 0.5), TypeError, "integer"),
            (lambda: tf.summary.image("x", tf.ones([2, 2, 3]), 0), ValueError, "rank 4"),
            (lambda: tf.summary.text("x", 1, 0), TypeError, "string"),
            (lambda: tf.summary.audio("x", tf.ones([1, 2, 1]), 8000, 0, encoding="mp3"), ValueError, "mp3"),
        ):
            with pytest.raises(error, match=words):
                call()
        tf.summary.histogram("odd", [1.0, np.nan, np.inf], 1)
        writer.close()
        with pytest.raises(tf.errors.NotFoundError, match="closed"):
            tf.summary.scalar("x", 1, 0)
    with pytest.raises(RuntimeError, match="closed"):
        writer.as_default()
    assert steps(tmp_path) == [1]
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(tf.errors.DataLossError):
        events(tf, tmp_path)


@every_mode
def test_summaries_are_in_order_in_every_mode(tmp_path, mode):
    @mode
    def write(count):
        for step in tf.range(count):
            tf.summary.histogram("x", tf.range(step + 1), step, buckets=1)

    with tf.summary.create_file_writer(tmp_path).as_default():
        write(tf.constant(3))
    assert [(step, rows[0, 2]) for _, step, _, rows in summaries(tf, tmp_path)] == [(0, 1), (1, 2), (2, 3)]
