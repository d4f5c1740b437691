"""How much the readers accept. Input past a limit is refused with ResourceExhaustedError.

Below the limits, memory follows the bytes that have really arrived and never a length field.
The limits on one tensor (its rank, filled-in values, nested variants) are in `protos/tensors.py`;
protobuf itself refuses messages nested more than 100 deep.
"""

# A protobuf message cannot be larger, and neither can the payload of a record.
MAX_RECORD_BYTES = 2**31 - 1

# GZIP and ZLIB are expanded this much at a time, so only the record limit bounds what they give.
CHUNK_BYTES = 1 << 20

# A snappy block is expanded whole. The format cannot do better than 64 bytes for every 3.
MAX_SNAPPY_EXPANSION = 22

# Each key of a table may repeat the one before it for free; real tables stay below 16 times.
MAX_KEY_EXPANSION = 64

MAX_BUNDLE_SHARDS = 99_999

MAX_METADATA_BYTES = 1 << 26
"""Of a file that describes a dataset and is read whole."""
