"""s3:// against the bare client, on a MinIO that this script starts. `minio` must be on PATH.

    python benchmarks/storage.py

It fails if a figure misses its target.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import everflow as tf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.minio import BUCKET, running

MB = 10**6
RECORD_BYTES = 100_000


def write_records(key, megabytes):
    record = os.urandom(RECORD_BYTES)
    with tf.io.TFRecordWriter(f"s3://{BUCKET}/{key}") as writer:
        for _ in range(megabytes * MB // RECORD_BYTES):
            writer.write(record)
    return tf.io.gfile.stat(f"s3://{BUCKET}/{key}").length


def read_records(key, size):
    dataset = tf.data.TFRecordDataset(f"s3://{BUCKET}/{key}").batch(32)
    assert sum(len(batch) for batch in dataset) == size // (RECORD_BYTES + 16)


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def streaming(server, megabytes, rounds):
    size, client = write_records("stream", megabytes), server.client()

    def download():
        assert sum(map(len, client.get("stream").stream())) == size

    def stream():
        tf.storage.configure_block_cache()
        read_records("stream", size)

    pairs = [(seconds_of(download), seconds_of(stream)) for _ in range(rounds + 1)][1:]
    bare, ours = (size / MB / statistics.median(seconds) for seconds in zip(*pairs, strict=True))
    share = f"{ours / bare:.0%} of the bare client's {bare:.0f} MB/s"
    return f"streaming records: {ours:.0f} MB/s, {share} (80% wanted)", ours >= 0.8 * bare


def second_epoch():
    size = write_records("epochs", 200)
    tf.storage.configure_block_cache()
    fetched = []
    for _ in range(2):
        read_records("epochs", size)
        fetched.append(tf.storage.block_cache_statistics().fetched_bytes - sum(fetched))
    return f"bytes fetched in two epochs: {fetched[0]}, then {fetched[1]} (0 wanted)", fetched == [size, 0]


def peak_bytes():
    """Linux's `ru_maxrss` starts at the parent's, which would hide the growth."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def upload(megabytes):
    write_records("small", 1)
    before = peak_bytes()
    size = write_records("large", megabytes)
    added = (peak_bytes() - before) / MB
    return f"an upload of {size / MB:.0f} MB adds {added:.0f} MB of memory (under 200 wanted)", added < 200


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--stream-megabytes", type=int, default=600)
    parser.add_argument("--upload-megabytes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, running(folder) as server:
        for name in [name for name in os.environ if name.startswith(("AWS_", "S3_"))]:
            del os.environ[name]
        os.environ.update(server.environment)
        results = [streaming(server, args.stream_megabytes, args.rounds), second_epoch()]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            results.append(fresh.submit(upload, args.upload_megabytes).result())
    for text, is_met in results:
        print("ok    " if is_met else "MISSED", text)
    return 0 if all(is_met for _, is_met in results) else 1


if __name__ == "__main__":
    sys.exit(main())
